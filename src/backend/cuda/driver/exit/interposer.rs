//! Intercepts `__cxa_atexit`, so that our exit handler runs before each library's destructors.
//!
//! A library registers destructors as it loads, and in any call that first needs one of its statics.
//! Nothing tells us of that but the registration itself. So this defines glibc's `__cxa_atexit`, which
//! the linker then exports from the executable, and passes each call on. The definition is weak, and
//! yields to any other. A shared library does not export it.

use std::arch::global_asm;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{hint, mem, ptr};

type Destructor = Option<unsafe extern "C" fn()>;
type Register = unsafe extern "C" fn(Destructor, *mut c_void, *const c_void) -> c_int;

unsafe extern "C" {
    fn __cxa_atexit(destructor: Destructor, object: *mut c_void, library: *const c_void) -> c_int;
    /// Stands for the executable or the shared library that this code is in.
    static __dso_handle: c_void;
}

// Stable Rust has no other way to define a weak symbol.
global_asm!(
    // Link-time optimisation may join two versions of this crate.
    ".ifndef __cxa_atexit",
    ".pushsection .text.__cxa_atexit, \"ax\", %progbits",
    ".p2align 2",
    ".weak __cxa_atexit",
    ".type __cxa_atexit, %function",
    "__cxa_atexit:",
    #[cfg(target_arch = "x86_64")]
    "jmp {register}",
    #[cfg(target_arch = "aarch64")]
    "b {register}",
    ".popsection",
    ".endif",
    register = sym register,
);

static HANDLER: OnceLock<extern "C" fn()> = OnceLock::new();

/// From now on, `handler` is registered after every destructor.
pub(crate) fn keep_first(handler: extern "C" fn()) {
    // A use of the symbol makes the linker take the definition above.
    hint::black_box(__cxa_atexit as Register);
    _ = HANDLER.set(handler);
}

/// Passes a registration on. It may run before `main`, and while the loader's lock is held, so it takes
/// no lock of ours.
unsafe extern "C" fn register(
    destructor: Destructor,
    object: *mut c_void,
    library: *const c_void,
) -> c_int {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let mut next = NEXT.load(Relaxed);
    // SAFETY: the symbol has this signature, and gets the caller's arguments. The handler lives as
    // long as `__dso_handle`, and ignores its argument, as one that `atexit` registers does.
    unsafe {
        if next.is_null() {
            next = libc::dlsym(libc::RTLD_NEXT, c"__cxa_atexit".as_ptr());
            if next.is_null() {
                // glibc is ahead of a shared library that the executable needs only through another.
                let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
                let glibc = libc::dlopen(c"libc.so.6".as_ptr(), flags);
                if !glibc.is_null() {
                    next = libc::dlsym(glibc, c"__cxa_atexit".as_ptr());
                }
            }
            NEXT.store(next, Relaxed);
        }
        let Some(next) = mem::transmute::<*mut c_void, Option<Register>>(next) else {
            return -1;
        };
        let status = next(destructor, object, library);
        if let Some(&handler) = HANDLER.get() {
            next(Some(handler), ptr::null_mut(), &raw const __dso_handle);
        }
        status
    }
}
