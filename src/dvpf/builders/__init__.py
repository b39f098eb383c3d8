"""One `datasets` builder per data set."""

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.data_sets import CelebA, ColoredMnist, FairFace, Lfw, Morph

BUILDERS: dict[str, type[ImageSetBuilder]] = {b.slug: b for b in (FairFace, Morph, CelebA, Lfw, ColoredMnist)}
