//! Finds NVIDIA's shared libraries, and the functions in them.
//!
//! Every function is called through the handle that it was checked in. It is declared by us, so that
//! its status is a plain integer: an unknown value of a Rust enum is undefined behaviour.

use std::env;
use std::path::PathBuf;

use super::exit;
use crate::{Error, ErrorKind, Result};

/// Where a toolkit keeps its libraries. On Windows, CUDA 13 has the first and CUDA 12 the second.
const SUBFOLDERS: &[&str] = if cfg!(windows) {
    &[r"bin\x64", "bin"]
} else {
    &["lib64"]
};

/// A library to look for, whose names do not depend on the toolkit's version.
pub(crate) struct Wanted {
    pub title: &'static str,
    /// The library's file names, the best first.
    pub unix: &'static [&'static str],
    pub windows: &'static [&'static str],
    pub remedy: &'static str,
}

/// A loaded library. It is never unloaded, so its symbols stay valid.
pub(crate) struct Library {
    title: &'static str,
    library: &'static libloading::Library,
    /// A bare name if the library is on the system's search path.
    path: PathBuf,
}

impl Wanted {
    pub fn load(&self) -> Result<Library> {
        self.load_if(Ok)
    }

    /// What `accept` makes of the first library that it does not refuse.
    pub fn load_if<A>(&self, accept: impl Fn(Library) -> Result<A>) -> Result<A> {
        let names = if cfg!(windows) {
            self.windows
        } else {
            self.unix
        };
        search_if(self.title, names, accept).map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("{error}; {}", self.remedy))
        })
    }
}

/// Loads the first of `names` that is on the system's search path, or else in a toolkit's folder.
pub(crate) fn search(title: &'static str, names: &[&str]) -> Result<Library> {
    search_if(title, names, Ok)
}

/// As [`search`], but it goes on past any that `accept` refuses. The first refusal is then its error.
fn search_if<A>(
    title: &'static str,
    names: &[&str],
    accept: impl Fn(Library) -> Result<A>,
) -> Result<A> {
    let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(env::var_os);
    let roots = roots.filter(|root| !root.is_empty()).map(PathBuf::from);
    let roots = roots.chain(cfg!(unix).then(|| "/usr/local/cuda".into()));
    let folders = roots.flat_map(|root| SUBFOLDERS.iter().map(move |folder| root.join(folder)));
    let folders = [PathBuf::new()].into_iter().chain(folders);
    let (mut cause, mut refusal) = (None, None);
    for path in folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))) {
        match Library::open(title, path).map(&accept) {
            Ok(Ok(accepted)) => return Ok(accepted),
            Ok(Err(error)) => _ = refusal.get_or_insert(error),
            Err(error) => _ = cause.get_or_insert_with(|| describe(&error)),
        }
    }
    let (names, cause) = (names.join(" or "), cause.unwrap_or_default());
    let message = format!("{title} ({names}) could not be loaded: {cause}");
    Err(refusal.unwrap_or_else(|| Error::new(ErrorKind::Unavailable, message)))
}

/// The loader's own words, which name a missing dependency where that is the cause.
fn describe(error: &dyn std::error::Error) -> String {
    error.source().unwrap_or(error).to_string()
}

impl Library {
    fn open(title: &'static str, path: PathBuf) -> Result<Self, libloading::Error> {
        exit::prepare();
        // SAFETY: these are NVIDIA's libraries, whose initialisers have no preconditions.
        let library = unsafe { libloading::Library::new(path.as_os_str()) }?;
        exit::guard();
        Ok(Self {
            title,
            library: Box::leak(Box::new(library)),
            path,
        })
    }

    /// Loads a file from this library's folder, if it is there. This library then finds it by its
    /// name, even if that folder is not on the search path.
    pub fn load_neighbour(&self, name: &str) {
        _ = Self::open(self.title, self.path.with_file_name(name));
    }

    /// # Safety
    ///
    /// `F` is the symbol's type: a pointer to a function with its signature.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) };
        symbol.map(|symbol| *symbol).map_err(|_| {
            let title = self.title;
            let message =
                format!("{title} is too old: it has no {name}; CUDA 12 or later is needed");
            Error::new(ErrorKind::Unavailable, message)
        })
    }
}

/// Declares a table of functions that return a status. An entry with no symbol is named as its
/// symbol is. A `?` in a typed entry's symbol stands for S, D, C and Z, and makes the entry an array
/// in the order of `Dtype`. A `#` then stands for `sy` or `he`, and an `@` for `or` or `un`.
/// With `from LIBRARY as name`, a function of that name gives the table, and loads it on first use.
macro_rules! table {
    ($table:ident $(from $library:ident as $get:ident)? {
        $($name:ident $(= $symbol:literal)? ($($arg:ident: $ty:ty),*);)*
    } $(typed {
        $($typed:ident = $pattern:literal ($($typed_arg:ident: $typed_ty:ty),*);)*
    })?) => {
        #[allow(non_snake_case)]
        pub(crate) struct $table {
            $(pub $name: unsafe extern "C" fn($($arg: $ty),*) -> i32,)*
            $($(pub $typed: [unsafe extern "C" fn($($typed_arg: $typed_ty),*) -> i32; 4],)*)?
        }

        impl $table {
            fn load(library: &$crate::backend::cuda::driver::libraries::Library) -> $crate::Result<Self> {
                // SAFETY: the signatures are those of NVIDIA's headers for CUDA 12 and 13.
                unsafe {
                    Ok(Self {
                        $($name: library.symbol([$($symbol,)? stringify!($name)][0])?,)*
                        $($($typed: {
                            let find = |letter, [symmetric, orthogonal]: [&str; 2]| {
                                let name = $pattern.replace('?', letter).replace('#', symmetric);
                                library.symbol(&name.replace('@', orthogonal))
                            };
                            let (real, complex) = (["sy", "or"], ["he", "un"]);
                            [find("S", real)?, find("D", real)?, find("C", complex)?, find("Z", complex)?]
                        },)*)?
                    })
                }
            }
        }

        $(pub(crate) fn $get() -> $crate::Result<&'static $table> {
            static LOADED: std::sync::LazyLock<$crate::Result<$table>> =
                std::sync::LazyLock::new(|| $table::load(&$library.load()?));
            LOADED.as_ref().map_err($crate::Error::clone)
        })?
    };
}
pub(crate) use table;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named() {
        let names = &["libno-such-library.so.1"];
        let wanted = Wanted {
            title: "cuNothing",
            unix: names,
            windows: names,
            remedy: "get it",
        };
        let error = wanted.load().err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        let text = error.to_string();
        assert!(text.contains("cuNothing") && text.contains(names[0]) && text.ends_with("get it"));
    }
}
