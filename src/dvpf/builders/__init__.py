"""One `datasets` builder per data set."""

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.celeba import CelebA
from dvpf.builders.colored_mnist import ColoredMnist
from dvpf.builders.fairface import FairFace
from dvpf.builders.lfw import Lfw
from dvpf.builders.morph import Morph

BUILDERS: dict[str, type[ImageSetBuilder]] = {b.slug: b for b in (FairFace, Morph, CelebA, Lfw, ColoredMnist)}
