"""What configuring says about an unusable Rust, and what it makes of other systems. A mock plays cargo for those."""

from pathlib import Path

from support import CMAKE, ROOT, ConsumerTest, manifest, run

MOCK_CARGO = f"-DAUTOCAST_CARGO={Path(__file__).resolve().with_name('mock-cargo.sh')}"
OLDEST = manifest("rust-version")


class Configuring(ConsumerTest):
    def configure(self, build, *options, **keywords):
        return run(CMAKE, "-S", ROOT, "-B", build, "-DAUTOCAST_BUILD_TESTS=OFF", *options, **keywords)

    def refusal(self, *options, **variables):
        return " ".join(self.configure(self.new_folder(), *options, fails=True, **variables).split())

    def test_missing_rust(self):
        no_search = self.after_project(
            "set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH 0)\nset(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH 0)"
        )
        message = self.refusal(no_search, HOME=self.folder, CARGO_HOME=self.folder)
        self.assertIn(f"Rust {OLDEST} or later, and cargo was not found. Install Rust", message)

    def test_a_cargo_that_does_not_run(self):
        self.assertIn("no-such-cargo does not run", self.refusal(f"-DAUTOCAST_CARGO={self.folder}/no-such-cargo"))

    def test_old_rust(self):
        self.assertRegex(self.refusal(MOCK_CARGO, MOCK_VERSION="1.63.0"), f"{OLDEST} or later.* is 1.63.0. Run `rustup")

    def test_a_target_that_rust_lacks(self):
        self.assertIn("rustup target add no-such-target", self.refusal("-DAUTOCAST_RUST_TARGET=no-such-target"))

    def test_an_unknown_processor(self):
        self.assertIn(
            "Set AUTOCAST_RUST_TARGET", self.refusal("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=vax")
        )

    def after_project(self, code):
        """An option that runs this CMake code once the C compiler has been found."""
        script = self.new_folder() / "after_project.cmake"
        script.write_text(code)
        return f"-DCMAKE_PROJECT_INCLUDE={script}"

    def cross_install(self, system, processor, target, outputs, libraries, *options):
        """Returns how cargo was called, the installed libraries, and the text of the installed targets."""
        build, prefix = self.new_folder(), self.new_folder()
        output_dir = build / "cargo" / target / "release"
        mock = {"MOCK_VERSION": OLDEST, "MOCK_LIBRARIES": libraries, "MOCK_FOLDER": output_dir, "MOCK_OUTPUTS": outputs}
        options += (
            f"-DCMAKE_SYSTEM_NAME={system}",
            f"-DCMAKE_SYSTEM_PROCESSOR={processor}",
            "-DCMAKE_C_COMPILER_WORKS=ON",
        )
        self.configure(build, MOCK_CARGO, "-DCMAKE_INSTALL_LIBDIR=lib", *options, **mock)
        run(CMAKE, "--build", build, **mock)
        run(CMAKE, "--install", build, "--prefix", prefix)
        call = (output_dir / "call").read_text()
        self.assertIn(f"--target {target}\n", call)
        files = {str(path.relative_to(prefix)) for path in prefix.glob("[bl]i[nb]/*autocast*")}
        return call, files, (prefix / "lib/cmake/autocast/autocastTargets.cmake").read_text()

    def test_arm64_linux(self):
        call, files, targets = self.cross_install(
            "Linux", "aarch64", "aarch64-unknown-linux-gnu", "libautocast.so libautocast.a", "-lgcc_s -lpthread -lm -lc"
        )
        self.assertRegex(call, "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=/.")
        self.assertEqual(files, {"lib/libautocast.so", "lib/libautocast.so.0", "lib/libautocast.a"})
        self.assertIn('INTERFACE_LINK_LIBRARIES "-lpthread;-lm"', targets)

    def test_macos(self):
        outputs, libraries = "libautocast.dylib libautocast.a", "-framework Security -lSystem -lm"
        _, files, targets = self.cross_install(
            "Darwin", "arm64", "aarch64-apple-darwin", outputs, libraries, "-DCMAKE_INSTALL_NAME_TOOL=true"
        )
        self.assertEqual(files, {"lib/libautocast.dylib", "lib/libautocast.0.dylib", "lib/libautocast.a"})
        self.assertIn('IMPORTED_SONAME "@rpath/libautocast.0.dylib"', targets)
        self.assertIn('INTERFACE_LINK_LIBRARIES "-framework Security;-lm"', targets)

    def test_mingw(self):
        outputs = "autocast.dll libautocast.dll.a libautocast.a"
        _, files, targets = self.cross_install("Windows", "AMD64", "x86_64-pc-windows-gnu", outputs, "-lntdll")
        self.assertEqual(files, {"bin/autocast.dll", "lib/libautocast.dll.a", "lib/libautocast.a"})
        self.assertIn('IMPORTED_IMPLIB "${libdir}/libautocast.dll.a"', targets)

    def test_msvc(self):
        outputs, libraries = "autocast.dll autocast.dll.lib autocast.lib", "ntdll.lib /defaultlib:msvcrt"
        call, files, targets = self.cross_install(
            "Windows", "AMD64", "x86_64-pc-windows-msvc", outputs, libraries, self.after_project("unset(MINGW)")
        )
        self.assertNotIn("MSVC_LINKER", call)
        self.assertEqual(files, {"bin/autocast.dll", "lib/autocast.dll.lib", "lib/autocast.lib"})
        self.assertIn('IMPORTED_IMPLIB "${libdir}/autocast.dll.lib"', targets)
        self.assertIn('INTERFACE_LINK_LIBRARIES "ntdll.lib"', targets)
