"""One `datasets` builder per data set."""

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.colored_mnist import ColoredMnist
from dvpf.builders.face_sets import CelebA, FairFace, Lfw, Morph

BUILDERS: dict[str, type[ImageSetBuilder]] = {b.slug: b for b in (FairFace, Morph, CelebA, Lfw, ColoredMnist)}
