//! Writing restored inodes into a new folder. No name that the mirror sends can lead out of it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FallocateFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::disk::{Handle, plain};
use crate::mirror::undo::{Shape, Version};
use crate::mirror::{Attributes, SETUID_AND_SETGID};

pub struct Folder {
    top: Handle,
    /// The file that is being written.
    begun: Option<(Vec<u8>, File)>,
    /// Their metadata is set last, when nothing more is made in them.
    directories: Vec<(Vec<u8>, Attributes)>,
    /// How many inodes this user could not give their owners.
    pub unowned: u64,
}

impl Folder {
    pub fn create(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(path)?;
        Ok(Folder { top: Handle::top(path)?, begun: None, directories: Vec::new(), unowned: 0 })
    }

    /// The directory that holds `path`, and the name in it.
    fn parent<'p>(&self, path: &'p [u8]) -> io::Result<(Handle, &'p [u8])> {
        let mut names = path.split(|&byte| byte == b'/');
        let last = names.next_back().filter(|_| !path.is_empty()).map_or(Ok(&b"."[..]), plain)?;
        let mut parent = Handle::open(&self.top, b".", OFlags::PATH)?;
        for name in names {
            parent = Handle::open(parent, plain(name)?, OFlags::PATH | OFlags::DIRECTORY)?;
        }
        Ok((parent, last))
    }

    pub fn make_directory(
        &mut self,
        path: &[u8],
        attributes: Option<Attributes>,
    ) -> io::Result<()> {
        if !path.is_empty() {
            let (parent, name) = self.parent(path)?;
            fs::mkdirat(parent, name, Mode::RWXU)?;
        }
        self.directories.extend(attributes.map(|it| (path.into(), it)));
        Ok(())
    }

    pub fn begin_file(&mut self, path: &[u8]) -> io::Result<()> {
        self.discard();
        let (parent, name) = self.parent(path)?;
        let file = Handle::open(parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        self.begun = Some((path.into(), file.fd.into()));
        Ok(())
    }

    /// Does nothing if the file has failed already.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.begun.as_ref().map_or(Ok(()), |(_, file)| file.write_all_at(bytes, offset))
    }

    pub fn clear(&self, Range { start, end }: Range<u64>) -> io::Result<()> {
        const ZEROS: &[u8] = &[0; 1 << 16];
        let Some((_, file)) = &self.begun else { return Ok(()) };
        let (punch, end) = (
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            end.min(file.metadata()?.len()),
        );
        match (start < end).then(|| fs::fallocate(file, punch, start, end - start)) {
            Some(Err(Errno::OPNOTSUPP)) => (start..end).step_by(ZEROS.len()).try_for_each(|at| {
                self.write(at, &ZEROS[..(end - at).min(ZEROS.len() as u64) as usize])
            }),
            result => Ok(result.unwrap_or(Ok(()))?),
        }
    }

    /// Removes a file that is not whole, so that it cannot be taken for the real one.
    pub fn discard(&mut self) {
        if let Some((path, _)) = self.begun.take() {
            self.parent(&path)
                .map(|(parent, name)| fs::unlinkat(parent, name, AtFlags::empty()))
                .ok();
        }
    }

    /// Completes the file that has been begun, or makes an inode of another kind.
    pub fn complete(
        &mut self,
        path: &[u8],
        Version { attributes, shape }: Version,
    ) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        match shape {
            Shape::File { size } => {
                let begun = self.begun.as_ref().filter(|(begun, _)| begun == path);
                let (_, file) = begun.ok_or(Errno::INVAL)?;
                file.set_len(size)?;
                // `syncfs` does nothing on FUSE.
                self.top.is_on_fuse().then(|| file.sync_all()).transpose()?;
                nix::unistd::close(file.try_clone()?)?;
                self.begun = None;
            }
            Shape::Symlink(target) => fs::symlinkat(&target[..], &parent, name)?,
            Shape::Special(device) => {
                let kind = FileType::from_raw_mode(attributes.mode);
                fs::mknodat(&parent, name, kind, Mode::empty(), device)?;
            }
            Shape::Directory => return Err(Errno::INVAL.into()),
        }
        self.set_attributes(path, attributes)
    }

    pub fn link(&self, first: &[u8], path: &[u8]) -> io::Result<()> {
        let ((old, old_name), (new, new_name)) = (self.parent(first)?, self.parent(path)?);
        Ok(fs::linkat(old, old_name, new, new_name, AtFlags::empty())?)
    }

    fn set_attributes(&mut self, path: &[u8], mut to: Attributes) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        let inode = Handle::open(parent, name, OFlags::PATH)?;
        let stat = inode.stat()?;
        let is_foreign = (stat.uid, stat.gid) != (to.uid, to.gid);
        match inode.set_attributes(&stat, &to) {
            Err(error) if is_foreign && Errno::from_io_error(&error) == Some(Errno::PERM) => {
                self.unowned += 1;
                (to.uid, to.gid) = (Attributes::ANY_OWNER, Attributes::ANY_OWNER);
                to.mode &= !SETUID_AND_SETGID;
                inode.set_attributes(&inode.stat()?, &to)
            }
            result => result,
        }
        .map_err(|error| io::Error::new(error.kind(), format!("it lacks some metadata: {error}")))
    }

    /// Sets the directories' metadata, and makes everything durable.
    pub fn finish(&mut self, mut complain: impl FnMut(&[u8], io::Error)) -> io::Result<()> {
        self.discard();
        for (path, attributes) in std::mem::take(&mut self.directories).into_iter().rev() {
            self.set_attributes(&path, attributes).unwrap_or_else(|error| complain(&path, error));
        }
        Ok(fs::syncfs(&self.top)?)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.discard();
    }
}
