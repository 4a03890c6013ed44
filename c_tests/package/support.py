"""What the packaging tests share. CMAKE names the cmake to run, and CMAKE_TREE a finished build of this checkout."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CMAKE = Path(shutil.which(os.environ["CMAKE"]))
TREE = Path(os.environ["CMAKE_TREE"])
GENERATORS = ["Unix Makefiles", "Ninja", "Ninja Multi-Config"]
QUICKSTART_OUTPUT = "bf16: 3 4 -1.75 -4\n"
# The consumer's programs.
LINKS_SHARED = {"with_shared": True, "with_static": False} | ({"with_cxx": True} if shutil.which("c++") else {})


def manifest(key):
    return re.search(rf'^{key} *= *"(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]


def run(*command, fails=False, cwd=None, **variables):
    """Returns all that the command prints. Keywords are added to its environment."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("LD_LIBRARY_PATH", "MAKEFLAGS", "AC_VERBOSE")}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if bool(done.returncode) != fails:
        raise AssertionError(f"{' '.join(map(str, command))} ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout


def dynamic_entries(file, tag):
    """The values of an ELF file's dynamic entries with this tag, such as NEEDED."""
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", file))


class ConsumerTest(unittest.TestCase):
    """Gives each class a folder outside the checkout, holding a copy of the consumer project."""

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp(prefix="autocast-"))
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        cls.project = shutil.copytree(Path(__file__).with_name("consumer"), cls.folder / "consumer")
        for program in (ROOT / "examples/quickstart").glob("quickstart.*"):
            shutil.copy(program, cls.project)

    @classmethod
    def install_and_move(cls, *options):
        """Returns the prefix, which is not the one that the package was installed to."""
        run(CMAKE, "--install", TREE, "--prefix", cls.folder / "installed", *options)
        return (cls.folder / "installed").rename(cls.folder / "moved prefix")

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def check_consumer(self, *options, generator=GENERATORS[0], build=None, **variables):
        """Configures, builds and runs the consumer's programs."""
        build = build or self.new_folder()
        run(CMAKE, "-S", self.project, "-B", build, "-G", generator, *options, **variables)
        for config in ["Debug", "Release"] if "Multi-Config" in generator else [""]:
            run(CMAKE, "--build", build, *(["--config", config] if config else []), **variables)
            for program, links_shared in LINKS_SHARED.items():
                self.assertEqual(run(build / config / program, **variables), QUICKSTART_OUTPUT)
                self.assertEqual(
                    "libautocast.so.0" in dynamic_entries(build / config / program, "NEEDED"), links_shared
                )
