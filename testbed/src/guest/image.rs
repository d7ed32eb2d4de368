//! Builds a guest's root file system from a kernel's modules and this machine's own programs.

use super::Kernel;
use super::archive::Archive;
use super::programs::{self, FOR_GUESTS, RXE_DRIVER, command};
use crate::live::memory_file::MemoryFile;
use crate::live::output;
use spillway::{Context, Error, Result};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// libibverbs loads its provider at run time, and glibc does the same with the unwinder, so `ldd`
/// lists neither.
const PROVIDERS: &str = "/usr/lib/x86_64-linux-gnu/libibverbs";
const UNWINDER: &str = "/lib/x86_64-linux-gnu/libgcc_s.so.1";

pub(crate) struct Image {
    pub(super) vmlinuz: PathBuf,
    pub(super) initramfs: MemoryFile,
}

impl Image {
    /// `extra` are further programs or files, each with the name that it gets in `/bin`.
    pub fn build(kernel: &Kernel, extra: &[(&str, &Path)]) -> Result<Self> {
        let mut initramfs = MemoryFile::new(b"")?;
        (File::open(kernel.modules()).and_then(|mut it| io::copy(&mut it, &mut initramfs.file)))
            .map_err(|error| {
                Error::new(format!("cannot read {}: {error}", kernel.modules().display()))
                    .fix("remove its directory, and it will be made again")
            })?;
        let mut archive = Archive::new(&mut initramfs.file);
        archive.add("init".as_ref(), include_bytes!("init.sh"))?;
        archive.add("bin/console".as_ref(), include_bytes!("console.sh"))?;
        for (name, _) in FOR_GUESTS {
            let file =
                programs::find(name).ok_or_else(|| Error::new(format!("{name} has gone")))?;
            add_program(&mut archive, &file, &Path::new("bin").join(name))?;
        }
        for (name, file) in extra {
            add_program(&mut archive, file, &Path::new("bin").join(name))?;
        }
        let providers =
            fs::read_dir(PROVIDERS).context(format!("cannot read {PROVIDERS}"))?.flatten();
        let rxe = providers.filter(|it| it.file_name().to_string_lossy().starts_with("librxe"));
        for file in rxe.map(|it| it.path()).chain([RXE_DRIVER.into(), UNWINDER.into()]) {
            add_program(&mut archive, &file, &file)?;
        }
        archive.finish()?;
        Ok(Self { vmlinuz: kernel.vmlinuz(), initramfs })
    }
}

/// Adds a file, and the libraries that it needs.
fn add_program(archive: &mut Archive<impl Write>, file: &Path, path: &Path) -> Result<()> {
    archive.copy(file, path)?;
    // `ldd` fails on a file that needs no libraries.
    let libraries = output(command("ldd").arg(file)).unwrap_or_default();
    let mut libraries =
        libraries.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
    libraries.try_for_each(|library| archive.copy(library, library))
}
