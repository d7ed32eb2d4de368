//! Reads a document's bytes from a path, which may be a regular file, a pipe or a terminal.

use crate::units::ByteCount;
use crate::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

pub(super) const MAX_LEN: ByteCount = ByteCount(4 << 20);
/// How long to wait for a FIFO's writer, since a script may start the writer just after the reader.
const WRITER_TIMEOUT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// Reads any kind of file to its end. A pipe or a terminal is waited for, provided that some
/// process has it open for writing.
pub(super) fn read_any(path: &Path, max_len: ByteCount) -> Result<Vec<u8>> {
    let (file, doing) = (open(path)?, cannot_read(path));
    poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&WRITER_TIMEOUT)).context(&doing)?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty()).context(&doing)?;
    let bytes = read(&file, path, max_len)?;
    if bytes.is_empty() && file.metadata().context(&doing)?.file_type().is_fifo() {
        return Err(Error::new(format!("{} is a pipe that nothing writes to", path.display()))
            .fix("name a regular file, or start the pipe's writer first"));
    }
    Ok(bytes)
}

/// Reads a regular file and refuses any other kind, so it never waits for another process.
pub(super) fn read_regular(path: &Path) -> Result<Vec<u8>> {
    // Check before opening, because opening would wake a FIFO's writer and can start a device.
    if !path.metadata().context(cannot_read(path))?.is_file() {
        let cause = format!("{} is not a regular file, so it cannot be read again", path.display());
        return Err(Error::new(cause).fix("put a regular file there, or restart with one"));
    }
    read(&open(path)?, path, MAX_LEN)
}

/// Opens without blocking. A blocking open waits for a writer on a FIFO, and for a carrier on a
/// serial line.
fn open(path: &Path) -> Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).map(File::from).context(cannot_read(path))
}

fn read(file: &File, path: &Path, max_len: ByteCount) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(max_len.0 + 1).read_to_end(&mut bytes).context(cannot_read(path))?;
    if bytes.len() as u64 > max_len.0 {
        let cause = format!("{} is larger than {max_len}", path.display());
        return Err(Error::new(cause).fix("check the name, or make the file smaller"));
    }
    Ok(bytes)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::os::fd::AsRawFd;

    #[test]
    fn a_fifo_with_no_writer_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let fifo = directory.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RWXU).unwrap();
        assert!(read_any(&fifo, MAX_LEN).unwrap_err().cause().ends_with("nothing writes to"));
        assert!(read_regular(&fifo).unwrap_err().cause().contains("not a regular file"));
    }

    #[test]
    fn a_pipe_is_read_to_its_end_at_start_but_refused_on_reload() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let path = format!("/dev/fd/{}", reader.as_raw_fd());
        assert!(read_regular(path.as_ref()).is_err());
        // Write more than a pipe holds, so that the reader finds the pipe empty before the end.
        std::thread::spawn(move || writer.write_all(&[b'#'; 1 << 20]));
        assert_eq!(read_any(path.as_ref(), MAX_LEN).unwrap().len(), 1 << 20);
    }

    #[test]
    fn an_endless_device_is_refused() {
        assert!(
            read_any("/dev/zero".as_ref(), MAX_LEN).unwrap_err().cause().contains("larger than")
        );
        assert!(read_regular("/dev/zero".as_ref()).unwrap_err().cause().contains("not a regular"));
    }
}
