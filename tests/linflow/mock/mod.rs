//! Mocks of NVIDIA's driver and libraries, which come first on a child's search path.

#![cfg(all(feature = "cuda", target_os = "linux"))]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, process, thread};

use crate::child::in_child;

const SOURCES: [(&str, &str); 4] = [
    ("cudss.c", include_str!("cudss.c")),
    ("driver.c", include_str!("driver.c")),
    ("faults.h", include_str!("faults.h")),
    ("toolkit.c", include_str!("toolkit.c")),
];

/// The files that declare the functions of the driver, and those of the toolkit.
const DRIVER_BINDINGS: &[&str] = &[include_str!(
    "../../../src/backend/cuda/driver/functions.rs"
)];
const TOOLKIT_BINDINGS: &[&str] = &[
    include_str!("../../../src/backend/cuda/kernels/compile.rs"),
    include_str!("../../../src/backend/cuda/bindings/dense.rs"),
    include_str!("../../../src/backend/cuda/bindings/fft.rs"),
    include_str!("../../../src/backend/cuda/bindings/matmul.rs"),
    include_str!("../../../src/backend/cuda/vendor/qr.rs"),
    include_str!("../../../src/backend/cuda/vendor/svd.rs"),
];

/// C source in which each function that these files name succeeds and does nothing, unless a mock
/// defines it.
fn stubs(bindings: &[&str]) -> String {
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && !"_?#@".contains(c);
    let words = bindings.iter().flat_map(|text| text.split(is_gap));
    let names = words.filter(|word| word.starts_with("cu") || word.starts_with("nvrtc"));
    let types = ["S sy or", "D sy or", "C he un", "Z he un"];
    let typed = |name: &str, parts: &str| {
        let marks = ['?', '#', '@'].into_iter().zip(parts.split(' '));
        marks.fold(name.to_owned(), |name, (mark, part)| {
            name.replace(mark, part)
        })
    };
    let names = BTreeSet::from_iter(names.flat_map(|name| types.map(|parts| typed(name, parts))));
    let stub = |name| format!("__attribute__((weak)) int {name}() {{ return 0; }}\n");
    names.iter().map(stub).collect()
}

/// A toolkit's files, with NVRTC and its builtins first.
pub fn files(major: u32) -> [String; 6] {
    [
        format!("libnvrtc.so.{major}"),
        format!("libnvrtc-builtins.so.{major}.99"),
        format!("libcublasLt.so.{major}"),
        format!("libcublas.so.{major}"),
        format!("libcusolver.so.{}", major - 1),
        format!("libcufft.so.{}", major - 1),
    ]
}

/// A folder with a driver for CUDA 13 that shows one sm_90 GPU, and with CUDA 12 and 13.
pub struct Mocks(PathBuf);

impl Mocks {
    pub fn new() -> Self {
        let test = thread::current().name().unwrap().replace(':', "-");
        let mocks = Self(env::temp_dir().join(format!("linflow-{test}-{}", process::id())));
        fs::create_dir_all(&mocks.0).unwrap();
        for (name, text) in SOURCES {
            mocks.write(name, text);
        }
        mocks.write("driver-stubs.c", &stubs(DRIVER_BINDINGS));
        mocks.write("toolkit-stubs.c", &stubs(TOOLKIT_BINDINGS));
        mocks.write("empty.c", "");
        mocks.build("empty.so", "empty.c");
        mocks.build("libcuda.so.1", "driver.c driver-stubs.c");
        for major in [12, 13] {
            let ([_, builtins, ..], mock) = (files(major), format!("cuda-{major}.so"));
            mocks.build(&builtins, &format!("empty.c -Wl,-soname,{builtins}"));
            mocks.build(
                &mock,
                &format!("toolkit.c toolkit-stubs.c -DVERSION={major}"),
            );
            for file in files(major).iter().filter(|file| **file != builtins) {
                mocks.link(file, &mock);
            }
        }
        mocks
    }

    /// Adds a cuDSS whose `version` is 100 times its major number plus its minor.
    pub fn add_cudss(&self, name: &str, version: u32) {
        let bindings = include_str!("../../../src/backend/cuda/vendor/cudss.rs");
        self.write("cudss-stubs.c", &stubs(&[bindings]));
        self.build(name, &format!("cudss.c cudss-stubs.c -DVERSION={version}"));
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    fn vacate(&self, name: &str) -> PathBuf {
        let path = self.0.join(name);
        _ = fs::remove_file(&path);
        path
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.vacate(name), text).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.vacate(name)).unwrap();
    }

    /// Puts a library with no functions in the place of a file. If the file were only missing, a
    /// real one might be found.
    pub fn spoil(&self, name: &str) {
        self.link(name, "empty.so");
    }

    /// Compiles a library, with these sources and options.
    pub fn build(&self, name: &str, arguments: &str) {
        let mut compiler = Command::new("cc");
        compiler
            .current_dir(&self.0)
            .args(["-shared", "-fPIC", "-w", "-o"]);
        compiler.arg(self.vacate(name)).args(arguments.split(' '));
        assert!(compiler.arg("-ldl").status().unwrap().success());
    }

    /// As [`in_child`], with the mocks and these variables.
    pub fn run(&self, note: &str, variables: &[(&str, &str)]) -> String {
        in_child(note, |child| {
            child
                .env("LD_LIBRARY_PATH", &self.0)
                .envs([("MOCK_VERSION", "13000"), ("MOCK_CARDS", "90")])
                .env("MOCK_GATE", self.vacate("gate"))
                .env("LINFLOW_CUDSS", "off")
                .env_remove("LINFLOW_DEVICE")
                .envs(variables.iter().copied())
        })
    }
}

impl Drop for Mocks {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// In a child, the step that `MOCK_HOLD` names, while it is held.
pub struct Held(PathBuf);

impl Held {
    /// Waits until the step has begun.
    pub fn wait() -> Self {
        let gate = PathBuf::from(env::var_os("MOCK_GATE").unwrap());
        for _ in 0..60_000 {
            if gate.exists() {
                return Self(gate);
            }
            thread::sleep(Duration::from_millis(1));
        }
        panic!("the step never began");
    }

    pub fn release(self) {
        fs::remove_file(self.0).unwrap();
    }
}
