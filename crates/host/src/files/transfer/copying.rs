//! Carries out the steps of a copy.

use super::plan::Step;
use super::{Transfer, privacy};
use crate::files::tree::has_directories;
use crate::files::{ABSENT, local, tolerate};
use crate::fs::{Filesystem, FsPath, WriteMode, WriteOptions};
use crate::{Code, Error, Result};

const CHUNK: usize = 1 << 20;

impl Transfer<'_> {
    pub(super) fn copy_all(&mut self, steps: &[Step]) -> Result<()> {
        let sizes = steps.iter().filter_map(|step| step.metadata.size.filter(|_| !step.metadata.is_dir()));
        self.total = sizes.fold(0, u64::saturating_add);
        let mut read_only = Vec::new();
        for step in steps {
            let bits = privacy::permissions(&self.layer, &step.from)?;
            if !step.metadata.is_dir() {
                self.copy_file(step, bits.map(|bits| if self.stays_writable { bits | 0o600 } else { bits }))?;
            } else if self.make_directory(step)?
                && let Some(bits) = bits
            {
                // It is private before anything is in it, and read-only only once it is full.
                privacy::narrow(&self.layer, &step.to, bits | 0o700)?;
                read_only.extend((bits & 0o700 != 0o700 && !self.stays_writable).then_some((&step.to, bits)));
            }
            self.protect_archive(bits)?;
        }
        read_only.into_iter().rev().try_for_each(|(directory, bits)| privacy::narrow(&self.layer, directory, bits))
    }

    /// Whether the directory is new.
    fn make_directory(&self, Step { from, to, .. }: &Step) -> Result<bool> {
        if !has_directories(&self.layer, to)? {
            return Ok(false);
        }
        let is_new = tolerate(self.layer.create_dir(to), &[Code::ALREADY_EXISTS])?.is_some();
        if !is_new && !self.layer.stat(to)?.is_dir() {
            return Err(Error::failed_precondition(format!("cannot copy the directory '{from}' onto the file '{to}'")));
        }
        Ok(is_new)
    }

    /// `permissions` are those of a new file.
    pub(super) fn copy_file(&mut self, Step { from, to, metadata, .. }: &Step, permissions: Option<u32>) -> Result<()> {
        let layer = self.layer.clone();
        let (source, target) = (layer.place("copy", from)?, layer.place("copy to", to)?);
        if !self.may_replace && tolerate(layer.stat(to), ABSENT)?.is_some_and(|found| !found.is_dir()) {
            return Err(Error::already_exists(format!(
                "cannot move '{from}': '{to}' is taken, perhaps by a name that its filesystem does not tell apart"
            )));
        }
        let size = metadata.size.unwrap_or(0);
        self.advance(0)?;
        if layer.same_file(from, to)? {
            return self.advance(size);
        }
        target.check_file_name()?;
        let options = WriteOptions::new(WriteMode::REPLACE).with_permissions(permissions);
        let own = |filesystem: &dyn Filesystem| {
            // The slot has no way to report progress.
            if source.scheme.is_local() {
                local::copy(source.path, target.path, &options, |bytes| self.advance(bytes))
            } else {
                filesystem.copy(source.path, target.path).and_then(|()| self.advance(size))
            }
        };
        if source.offer_towards(&target, own)?.is_some() {
            return Ok(());
        }
        self.stream(from, to, &options)
    }

    fn stream(&mut self, from: &FsPath, to: &FsPath, options: &WriteOptions) -> Result<()> {
        let layer = self.layer.clone();
        let reader = layer.open_reader(from)?;
        let size = tolerate(reader.size(), &[Code::UNIMPLEMENTED])?;
        let mut writer = layer.open_writer_with(to, options)?;
        self.protect_archive(options.permissions)?;
        let mut buffer = vec![0; size.map_or(CHUNK, |size| size.clamp(4096, CHUNK as u64) as usize)];
        let mut offset = 0;
        while let count @ 1.. = reader.read_at(offset, &mut buffer)? {
            writer.append(&buffer[..count])?;
            offset += count as u64;
            // The file may have grown. Those in /proc claim to be empty.
            if size.is_some_and(|size| size != 0 && offset > size) && offset > reader.size()? {
                return Err(Error::data_loss(format!("cannot copy '{from}': it gives more bytes than its size")));
            }
            self.advance(count as u64)?;
        }
        if let Some(size) = size.filter(|size| offset < *size) {
            return Err(Error::data_loss(format!("cannot copy '{from}': it ended after {offset} of its {size} bytes")));
        }
        writer.close()
    }

    fn protect_archive(&self, member: Option<u32>) -> Result<()> {
        let both = self.new_archive.as_ref().zip(member);
        both.map_or(Ok(()), |(archive, member)| privacy::protect_archive(&self.layer, archive, member))
    }
}
