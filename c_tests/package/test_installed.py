"""The installed package, after its prefix has moved."""

from support import CMAKE, ROOT, TREE, ConsumerTest, dynamic_entries, manifest, run


class Installed(ConsumerTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.prefix = cls.install_and_move("--strip")
        [cls.library] = cls.prefix.rglob("libautocast.so.0")
        cls.search_path = f"-DCMAKE_PREFIX_PATH={cls.prefix}"

    def test_a_separate_project_builds_and_runs(self):
        self.check_consumer(self.search_path, f"-DWANTED_VERSION={manifest('version')}")

    def test_a_later_version_is_not_found(self):
        configure = [CMAKE, "-S", self.project, "-B", self.new_folder(), self.search_path, "-DWANTED_VERSION=999"]
        self.assertIn(f"version: {manifest('version')}", run(*configure, fails=True))

    def test_no_description_holds_an_absolute_path(self):
        descriptions = [*self.prefix.rglob("*.cmake"), *self.prefix.rglob("*.pc")]
        self.assertEqual(len(descriptions), 4)
        for file in descriptions:
            for path in ROOT, TREE, self.folder:
                self.assertNotIn(f"{path}/", file.read_text(), file)

    def test_the_library_has_its_soname_and_a_relative_link(self):
        self.assertEqual(dynamic_entries(self.library, "SONAME"), ["libautocast.so.0"])
        self.assertEqual(str(self.library.with_name("libautocast.so").readlink()), "libautocast.so.0")

    def test_the_stripped_library_is_under_three_megabytes(self):
        self.assertLess(self.library.stat().st_size, 3_000_000)

    def test_the_library_needs_only_the_c_runtime(self):
        needed = dynamic_entries(self.library, "NEEDED")
        self.assertTrue(needed)
        for name in needed:
            self.assertRegex(name, r"^(lib(c|m|dl|rt|pthread|util|gcc_s)\.|ld-)")
