//! Compiles a kernel with NVRTC.
//!
//! The result is machine code, because a driver refuses PTX from a toolkit newer than itself.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::LazyLock;

use cudarc::nvrtc::sys::{self, nvrtcResult};

use super::{HEADERS, Kernel, Source};
use crate::backend::cuda::driver::Raw;
use crate::backend::cuda::exit;
use crate::backend::cuda::libraries::{INSTALL_TOOLKIT, Wanted};
use crate::{Error, ErrorKind, Result};

const NVRTC: Wanted = Wanted {
    title: "NVRTC",
    unix: &["libnvrtc.so.13", "libnvrtc.so.12"],
    windows: &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    remedy: INSTALL_TOOLKIT,
};

const SYMBOLS: &str = "
    nvrtcCreateProgram nvrtcDestroyProgram nvrtcCompileProgram nvrtcGetProgramLogSize
    nvrtcGetProgramLog nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetNumSupportedArchs
    nvrtcGetSupportedArchs nvrtcVersion nvrtcAddNameExpression nvrtcGetLoweredName";

/// The architectures that the compiler knows, once it is loaded.
static ARCHITECTURES: LazyLock<Result<Vec<i32>>> = LazyLock::new(|| {
    NVRTC.load()?.require(SYMBOLS)?;
    let mut count = 0;
    // SAFETY: the symbols are present, and the list has the length that the library states.
    unsafe {
        check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
        let mut list = vec![0; count as usize];
        check(sys::nvrtcGetSupportedArchs(list.as_mut_ptr())).map(|()| list)
    }
});

pub(in crate::backend::cuda) fn load_compiler() -> Result<()> {
    ARCHITECTURES.as_ref().map(drop).map_err(Error::clone)
}

pub(in crate::backend::cuda) fn check_architecture(architecture: u32) -> Result<()> {
    let known = ARCHITECTURES.as_ref().map_err(Error::clone)?;
    if known.contains(&(architecture as i32)) {
        return Ok(());
    }
    let message =
        format!("this version of NVRTC compiles for {known:?}, not for sm_{architecture}");
    Err(Error::new(ErrorKind::Unavailable, message))
}

/// The compiler's major and minor version, or zeros if it cannot be loaded.
pub(super) fn version() -> (i32, i32) {
    let mut version = (0, 0);
    if load_compiler().is_ok() {
        // SAFETY: the symbol is present, and the pointers are to locals.
        _ = unsafe { sys::nvrtcVersion(&mut version.0, &mut version.1) };
    }
    version
}

fn check(status: nvrtcResult) -> Result<()> {
    match status as u32 {
        0 => Ok(()),
        code => Err(Error::new(
            ErrorKind::Backend,
            format!("NVRTC failed with status {code}"),
        )),
    }
}

/// C strings, and the list of their addresses.
struct Strings(
    #[expect(dead_code, reason = "owns what the list points to")] Vec<CString>,
    Vec<*const c_char>,
);

impl Strings {
    fn new(texts: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Result<Self> {
        let strings: Result<Vec<CString>, _> = texts.into_iter().map(CString::new).collect();
        let message = "a kernel's source, name or option holds a NUL character";
        let strings = strings.map_err(|_| Error::new(ErrorKind::InvalidInput, message))?;
        let pointers = strings.iter().map(|string| string.as_ptr()).collect();
        Ok(Self(strings, pointers))
    }
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn new(name: &str, text: &str, headers: &[Source]) -> Result<Self> {
        load_compiler()?;
        let source = Strings::new([text, name])?;
        let texts = Strings::new(headers.iter().map(|header| header.text))?;
        let names = Strings::new(headers.iter().map(|header| header.name))?;
        let (count, texts, names) = (headers.len() as i32, texts.1.as_ptr(), names.1.as_ptr());
        // SAFETY: the lists hold C strings, have the stated length, and outlive the call.
        let create = |out| unsafe {
            check(sys::nvrtcCreateProgram(
                out,
                source.1[0],
                source.1[1],
                count,
                texts,
                names,
            ))
        };
        Raw::create(create).map(|program| Self(program.0))
    }

    /// Gives the cubin, or an error of this `kind` with the log.
    fn compile(&self, options: Vec<String>, name: &str, kind: ErrorKind) -> Result<Vec<u8>> {
        let options = Strings::new(options)?;
        // SAFETY: the program is alive, and the list holds so many C strings.
        let status =
            unsafe { sys::nvrtcCompileProgram(self.0, options.1.len() as i32, options.1.as_ptr()) };
        exit::guard();
        if check(status).is_err() {
            let log = self.fetch(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
            let (code, log) = (status as u32, String::from_utf8_lossy(&log));
            let log = log.trim_end_matches(['\0', '\n']);
            let message = format!("NVRTC could not compile {name} (status {code}):\n{log}");
            return Err(Error::new(kind, message));
        }
        self.fetch(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
    }

    /// One of the program's outputs.
    fn fetch(
        &self,
        size: unsafe fn(sys::nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(sys::nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and the buffer has the length that the library states.
        unsafe {
            check(size(self.0, &mut len))?;
            let mut bytes = vec![0_u8; len];
            check(get(self.0, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and not used again.
        _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// The cubin of `kernel`, for `sm_{architecture}` and with `more` options.
pub(super) fn compile(kernel: Kernel, architecture: u32, more: &[&str]) -> Result<Vec<u8>> {
    let class = kernel.class();
    let defines = class
        .defines
        .iter()
        .copied()
        .chain([("DTYPE", kernel.dtype as u32)]);
    let options = defines.map(|(name, value)| format!("-D{name}={value}"));
    let options = options.chain([
        format!("-arch=sm_{architecture}"),
        format!("--fmad={}", class.contracts),
        "-std=c++17".into(),
    ]);
    // Without the declarations for textures and the device's runtime, the compiler starts sooner.
    let options = options.chain((version() >= (12, 4)).then(|| "--minimal".into()));
    let options = options.chain(more.iter().map(|&option| option.into()));
    let Source { name, text } = class.source;
    Program::new(name, text, HEADERS)?.compile(options.collect(), name, ErrorKind::Backend)
}

/// The cubin of a user's source, and the symbol of the kernel that the C++ expression `name` names.
pub(in crate::backend::cuda) fn compile_foreign(
    text: &str,
    name: &str,
    options: &[String],
    architecture: u32,
) -> Result<(Vec<u8>, CString)> {
    let (program, expression) = (Program::new("kernel.cu", text, &[])?, Strings::new([name])?);
    // SAFETY: the program is alive, and the expression is a C string.
    check(unsafe { sys::nvrtcAddNameExpression(program.0, expression.1[0]) })?;
    let options = [options, &[format!("-arch=sm_{architecture}")]].concat();
    let cubin = program.compile(options, &format!("`{name}`"), ErrorKind::Kernel)?;
    let mut symbol = ptr::null();
    // SAFETY: the program has compiled with this expression, and owns the C string that it gives.
    unsafe {
        check(sys::nvrtcGetLoweredName(
            program.0,
            expression.1[0],
            &mut symbol,
        ))?;
        Ok((cubin, CStr::from_ptr(symbol).into()))
    }
}
