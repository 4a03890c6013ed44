"""Building the library as a part of another project. Git clones the checkout's HEAD, without uncommitted changes."""

import os
from unittest import mock

from support import CMAKE, GENERATORS, ROOT, TREE, ConsumerTest, run

# With one clone and one folder for cargo, the crate is compiled once for all of these tests.
SHARED_CARGO_FOLDER = f"-DAUTOCAST_CARGO_TARGET_DIR={TREE.parent / 'packaging-cargo'}"


class FromSource(ConsumerTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        # The kernels have no bearing on these tests, and fewer take less time to build.
        flags = mock.patch.dict(os.environ, RUSTFLAGS="--cfg autocast_without_avx512")
        flags.start()
        cls.addClassCleanup(flags.stop)
        cls.fetch = [f"-DREPOSITORY={ROOT.as_uri()}", f"-DCOMMIT={run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"]
        cls.first_build = cls.folder / "with a space"
        run(CMAKE, "-S", cls.project, "-B", cls.first_build, "-G", GENERATORS[0], SHARED_CARGO_FOLDER, *cls.fetch)
        cls.clone = cls.first_build / "_deps/autocast-src"

    def check_subproject(self, *options, generator, build=None):
        build = build or self.new_folder()
        self.check_consumer(SHARED_CARGO_FOLDER, *options, generator=generator, build=build)
        self.assertIn("Total Tests: 0", run(CMAKE.with_name("ctest"), "--show-only", "-C", "Release", cwd=build))
        binary_dir = build / ("autocast" if (build / "autocast").exists() else "_deps/autocast-build")
        self.assertEqual(
            {path.name for path in binary_dir.iterdir() if path.is_dir()}, {"CMakeFiles", "lib", "package"}
        )
        self.assertEqual(run("git", "status", "--porcelain", "--ignored", cwd=self.clone), "")

    def test_fetch_content_from_a_git_url(self):
        self.check_subproject(generator=GENERATORS[0], build=self.first_build)

    def test_fetch_content_with_the_other_generators(self):
        for generator in GENERATORS[1:]:
            with self.subTest(generator):
                already_cloned = f"-DFETCHCONTENT_SOURCE_DIR_AUTOCAST={self.clone}"
                self.check_subproject(*self.fetch, already_cloned, generator=generator)

    def test_add_subdirectory_with_each_generator(self):
        for generator in GENERATORS:
            with self.subTest(generator):
                self.check_subproject(f"-DCHECKOUT={self.clone}", generator=generator)
