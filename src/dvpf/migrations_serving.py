"""What earlier releases stored with a funnel or a data set, and the formats that this one writes."""

DATASET_FORMAT = 1
GENERATION_FORMAT = 1
# Earlier releases saved these beside a funnel too, so a push may find them in the repository.
RETIRED_MODULES = ("gaussian_mechanism.py", "input_check.py", "iresnet.py", "portable.py", "vector_funnel.py")
