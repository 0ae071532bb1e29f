"""Maps the top-level data folders into the wheel. Metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

DATA_FOLDERS = {f"unifiedqa_v2.bundled.{folder}": folder for folder in ("tasks", "gin")}

data_packages = [
    *DATA_FOLDERS,
    *(
        f"{package}.{child}"
        for package, folder in DATA_FOLDERS.items()
        for child in find_namespace_packages(folder)
    ),
]

setup(
    packages=[*find_packages(include=["unifiedqa_v2*"]), *data_packages],
    package_dir={"unifiedqa_v2": "unifiedqa_v2", **DATA_FOLDERS},
    package_data={package: ["*.*"] for package in data_packages} | {"": ["templates/*"]},
)
