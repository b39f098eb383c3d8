import shutil

from support import ROOT


def copy_of_the_package(folder):
    package = shutil.copytree(ROOT / "src/dvpf", folder / "dvpf")
    shutil.copytree(ROOT / "hub_cards", package / "hub_cards", dirs_exist_ok=True)
    return package
