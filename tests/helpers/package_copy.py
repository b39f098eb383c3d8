import shutil

from support import ROOT


def copy_of_the_package(folder):
    package = shutil.copytree(ROOT / "src/dvpf", folder / "dvpf")
    shutil.copytree(ROOT / "hub_cards", package / "hub_cards", dirs_exist_ok=True)
    shutil.copytree(ROOT / "src/dvpf_gallery", folder / "dvpf_gallery")
    return package
