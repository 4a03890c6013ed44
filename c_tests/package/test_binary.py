"""The binary archive, used through CMake and through pkg-config by somebody who has no Rust."""

import os
import shlex
import shutil
from pathlib import Path

from support import CMAKE, GENERATORS, QUICKSTART_OUTPUT, TREE, ConsumerTest, dynamic_entries, manifest, run


class Archive(ConsumerTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        run(CMAKE.with_name("cpack"), "-B", cls.folder / "packed", cwd=TREE)
        [archive] = (cls.folder / "packed").glob(f"autocast-{manifest('version')}-*.tar.gz")
        shutil.unpack_archive(archive, cls.folder / "unpacked")
        shutil.rmtree(cls.folder / "packed")
        [cls.prefix] = (cls.folder / "unpacked").iterdir()

        # A search path with every command of the real one but Rust's.
        commands = cls.folder / "bin"
        commands.mkdir()
        for folder in map(Path, os.get_exec_path()):
            for command in folder.glob("*"):
                if not command.name.startswith(("cargo", "rust")) and not (commands / command.name).is_symlink():
                    (commands / command.name).symlink_to(command.absolute())
        cls.no_rust = {"PATH": commands, "CARGO_HOME": cls.folder / "none", "RUSTUP_HOME": cls.folder / "none"}

    def pkg_config(self, *options):
        output = run("pkg-config", *options, "autocast", PKG_CONFIG_PATH=self.prefix / "lib/pkgconfig", **self.no_rust)
        return shlex.split(output)

    def compile(self, *flags):
        program = self.new_folder() / "quickstart"
        run("cc", self.project / "quickstart.c", "-o", program, *flags, **self.no_rust)
        return program

    def test_it_holds_the_package_and_nothing_else(self):
        files = {str(path.relative_to(self.prefix)) for path in self.prefix.rglob("*") if not path.is_dir()}
        expected = {"include/autocast.h", "include/autocast.hpp", "share/doc/autocast/LICENSE"}
        expected |= {"lib/libautocast.so", "lib/libautocast.so.0", "lib/libautocast.a", "lib/pkgconfig/autocast.pc"}
        expected |= {f"lib/cmake/autocast/autocast{name}.cmake" for name in ("Config", "ConfigVersion", "Targets")}
        self.assertEqual(files, expected)

    def test_find_package_with_each_generator(self):
        for generator in GENERATORS:
            with self.subTest(generator):
                self.check_consumer(f"-DCMAKE_PREFIX_PATH={self.prefix}", generator=generator, **self.no_rust)

    def test_pkg_config_with_the_shared_library(self):
        self.assertEqual(self.pkg_config("--modversion"), [manifest("version")])
        program = self.compile(*self.pkg_config("--cflags", "--libs"))
        self.assertIn("libautocast.so.0", dynamic_entries(program, "NEEDED"))
        self.assertEqual(run(program, LD_LIBRARY_PATH=self.prefix / "lib", **self.no_rust), QUICKSTART_OUTPUT)

    def test_pkg_config_with_the_static_library(self):
        program = self.compile("-static", *self.pkg_config("--static", "--cflags", "--libs"))
        self.assertEqual(dynamic_entries(program, "NEEDED"), [])
        self.assertEqual(run(program, **self.no_rust), QUICKSTART_OUTPUT)
