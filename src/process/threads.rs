//! What must be arranged with the host before the library has threads of its own.

/// Runs `start`, which creates threads, so that they take none of the host's signals and their code stays mapped.
pub fn create<R>(start: impl FnOnce() -> R) -> R {
    pin_module();
    #[cfg(unix)]
    let _blocked = BlockedSignals::new();
    start()
}

/// The shared library is linked so that it is never unmapped, but a plug-in built on the static one may not be.
#[cfg(unix)]
fn pin_module() {
    #[cfg(not(target_feature = "crt-static"))]
    // SAFETY: `dladdr` fills `info` when it succeeds. `dlopen` loads nothing, and only marks what is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(pin_module as *const libc::c_void, &mut info) != 0
            && libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE).is_null()
        {
            // The module is the program itself. The host must not find this error.
            libc::dlerror();
        }
    }
}

#[cfg(windows)]
fn pin_module() {
    use std::ffi::c_void;
    const PIN: u32 = 1;
    const FROM_ADDRESS: u32 = 4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut *mut c_void) -> i32;
    }
    // SAFETY: the address is in this module, and the handle is written to a temporary.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, pin_module as *const c_void, &mut std::ptr::null_mut()) };
}

/// Blocks this thread's asynchronous signals until dropped. New threads inherit that.
#[cfg(unix)]
struct BlockedSignals(libc::sigset_t);

#[cfg(unix)]
impl BlockedSignals {
    fn new() -> Self {
        // SAFETY: zeros are a valid `sigset_t`, and every pointer is to a local.
        unsafe {
            let (mut blocked, mut earlier) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut blocked);
            // Faults must still reach the host's crash handler, and a profiler should see the workers.
            for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS, libc::SIGPROF] {
                libc::sigdelset(&mut blocked, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut earlier);
            Self(earlier)
        }
    }
}

#[cfg(unix)]
impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: restores the mask that `new` found.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}
