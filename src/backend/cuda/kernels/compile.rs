//! Compiles a kernel with NVRTC.
//!
//! The result is machine code, because a driver refuses PTX from a toolkit newer than itself.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use super::class::Kernel;
use super::tables::HEADERS;
use crate::backend::cuda::driver::libraries::table;
use crate::backend::cuda::driver::toolkit::{Major, ToolkitLibrary};
use crate::backend::cuda::driver::{Raw, exit};
use crate::ir::Source;
use crate::{Error, ErrorKind, Result};

const NVRTC: ToolkitLibrary = ToolkitLibrary {
    title: "NVRTC",
    unix: ["libnvrtc.so.13", "libnvrtc.so.12"],
    windows: ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
};

/// `nvrtcProgram`.
type Handle = *mut c_void;
/// `nvrtcResult`.
type Status = i32;

table!(Api {
    nvrtcVersion(major: *mut i32, minor: *mut i32);
    nvrtcGetNumSupportedArchs(count: *mut i32);
    nvrtcGetSupportedArchs(list: *mut i32);
    nvrtcCreateProgram(
        program: *mut Handle, text: *const c_char, name: *const c_char, headers: i32,
        header_texts: *const *const c_char, header_names: *const *const c_char
    );
    nvrtcDestroyProgram(program: *mut Handle);
    nvrtcAddNameExpression(program: Handle, expression: *const c_char);
    nvrtcCompileProgram(program: Handle, count: i32, options: *const *const c_char);
    nvrtcGetLoweredName(program: Handle, expression: *const c_char, symbol: *mut *const c_char);
    nvrtcGetProgramLogSize(program: Handle, bytes: *mut usize);
    nvrtcGetProgramLog(program: Handle, log: *mut c_char);
    nvrtcGetCUBINSize(program: Handle, bytes: *mut usize);
    nvrtcGetCUBIN(program: Handle, cubin: *mut c_char);
});

/// One version of NVRTC.
pub(crate) struct Compiler {
    api: Api,
    /// NVRTC's major and minor version.
    pub version: (i32, i32),
    architectures: Vec<i32>,
}

impl Compiler {
    pub fn load(major: Major) -> Result<&'static Self> {
        static LOADED: [OnceLock<Result<Compiler>>; Major::ALL.len()] =
            [const { OnceLock::new() }; _];
        let loaded = LOADED[major as usize].get_or_init(|| Self::open(major));
        loaded.as_ref().map_err(Error::clone)
    }

    /// The first version that is installed, for a test that has no GPU.
    #[cfg(test)]
    pub fn first_of([first, second]: [Major; 2]) -> &'static Self {
        let found = Self::load(first).or_else(|_| Self::load(second));
        found.expect("NVRTC is on the library search path")
    }

    fn open(major: Major) -> Result<Self> {
        let library = NVRTC.load_from(major)?;
        let (api, mut version, mut count) = (Api::load(&library)?, (0, 0), 0);
        // SAFETY: the pointers are to locals, and the list has the length that the library states.
        let architectures = unsafe {
            check((api.nvrtcVersion)(&mut version.0, &mut version.1))?;
            check((api.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut list = vec![0; count as usize];
            check((api.nvrtcGetSupportedArchs)(list.as_mut_ptr())).map(|()| list)?
        };
        // NVRTC opens this file by its name alone.
        library.load_neighbour(&match version {
            (major, minor) if cfg!(windows) => format!("nvrtc-builtins64_{major}{minor}.dll"),
            (major, minor) => format!("libnvrtc-builtins.so.{major}.{minor}"),
        });
        Ok(Self {
            api,
            version,
            architectures,
        })
    }

    pub fn check_architecture(&self, architecture: u32) -> Result<()> {
        let (known, (major, minor)) = (&self.architectures, self.version);
        if known.contains(&(architecture as i32)) {
            return Ok(());
        }
        let message =
            format!("NVRTC {major}.{minor} compiles for {known:?}, not for sm_{architecture}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// The cubin of `kernel`, for `sm_{architecture}` and with `more` options.
    pub fn compile(&self, kernel: Kernel, architecture: u32, more: &[&str]) -> Result<Vec<u8>> {
        let class = kernel.class;
        let has_threads = class.defines.iter().any(|&(name, _)| name == "THREADS");
        let threads = (!has_threads).then_some(("THREADS", class.threads));
        let defines = class.defines.iter().copied().chain(threads).chain([
            ("IS_DOUBLE", (kernel.dtype.is_double()).into()),
            ("IS_COMPLEX", kernel.dtype.is_complex().into()),
        ]);
        let options = defines.map(|(name, value)| format!("-D{name}={value}"));
        let options = options.chain([format!("--fmad={}", class.contracts)]);
        let options = options.chain(more.iter().map(|&option| option.into()));
        let Source { name, text } = class.source;
        self.compile_own(name, &text(), architecture, options)
    }

    /// The cubin of a source that may include our headers.
    pub fn compile_own(
        &self,
        name: &str,
        text: &str,
        architecture: u32,
        options: impl Iterator<Item = String>,
    ) -> Result<Vec<u8>> {
        let options = options.chain([format!("-arch=sm_{architecture}"), "-std=c++17".into()]);
        // Without the declarations for textures and the device's runtime, the compiler starts sooner.
        let options = options.chain((self.version >= (12, 4)).then(|| "--minimal".into()));
        let program = Program::new(&self.api, name, text, HEADERS)?;
        program.compile(options.collect(), name, ErrorKind::Backend)
    }

    /// The cubin of a user's source, and the symbol of the kernel that the C++ expression `name` names.
    pub fn compile_foreign(
        &self,
        text: &str,
        name: &str,
        options: &[String],
        architecture: u32,
    ) -> Result<(Vec<u8>, CString)> {
        let program = Program::new(&self.api, "kernel.cu", text, &[])?;
        let expression = Strings::new([name])?;
        // SAFETY: the program is alive, and the expression is a C string.
        check(unsafe { (self.api.nvrtcAddNameExpression)(program.handle, expression.1[0]) })?;
        let options = [options, &[format!("-arch=sm_{architecture}")]].concat();
        let cubin = program.compile(options, &format!("`{name}`"), ErrorKind::Kernel)?;
        let mut symbol = ptr::null();
        // SAFETY: the program has compiled with this expression, and owns the C string that it gives.
        unsafe {
            let lower = self.api.nvrtcGetLoweredName;
            check(lower(program.handle, expression.1[0], &mut symbol))?;
            Ok((cubin, CStr::from_ptr(symbol).into()))
        }
    }
}

fn check(status: Status) -> Result<()> {
    match status {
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
        let strings = strings.map_err(|_| Error::invalid(message))?;
        let pointers = strings.iter().map(|string| string.as_ptr()).collect();
        Ok(Self(strings, pointers))
    }
}

struct Program<'a> {
    api: &'a Api,
    handle: Handle,
}

impl<'a> Program<'a> {
    fn new(api: &'a Api, name: &str, text: &str, headers: &[&Source]) -> Result<Self> {
        let source = Strings::new([text, name])?;
        let texts = Strings::new(headers.iter().map(|header| (header.text)()))?;
        let names = Strings::new(headers.iter().map(|header| header.name))?;
        let (count, texts, names) = (headers.len() as i32, texts.1.as_ptr(), names.1.as_ptr());
        // SAFETY: the lists hold C strings, have the stated length, and outlive the call.
        let create = |out| unsafe {
            (api.nvrtcCreateProgram)(out, source.1[0], source.1[1], count, texts, names)
        };
        let handle = Raw::create(|out| check(create(out)))?.0;
        Ok(Self { api, handle })
    }

    /// Gives the cubin, or an error of this `kind` with the log.
    fn compile(&self, options: Vec<String>, name: &str, kind: ErrorKind) -> Result<Vec<u8>> {
        let options = Strings::new(options)?;
        // SAFETY: the program is alive, and the list holds so many C strings.
        let status = unsafe {
            (self.api.nvrtcCompileProgram)(self.handle, options.1.len() as i32, options.1.as_ptr())
        };
        exit::guard();
        if check(status).is_err() {
            let log = self.fetch(self.api.nvrtcGetProgramLogSize, self.api.nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            let log = log.trim_end_matches(['\0', '\n']);
            let message = format!("NVRTC could not compile {name} (status {status}):\n{log}");
            return Err(Error::new(kind, message));
        }
        self.fetch(self.api.nvrtcGetCUBINSize, self.api.nvrtcGetCUBIN)
    }

    /// One of the program's outputs.
    fn fetch(
        &self,
        size: unsafe extern "C" fn(Handle, *mut usize) -> Status,
        get: unsafe extern "C" fn(Handle, *mut c_char) -> Status,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive, and the buffer has the length that the library states.
        unsafe {
            check(size(self.handle, &mut len))?;
            let mut bytes = vec![0_u8; len];
            check(get(self.handle, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and not used again.
        _ = unsafe { (self.api.nvrtcDestroyProgram)(&mut self.handle) };
    }
}
