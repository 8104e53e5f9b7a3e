//! Carries out the steps of a copy.

use super::plan::Step;
use super::schedule::Load;
use super::{Terms, Transfer, privacy};
use crate::files::targets::clashes;
use crate::files::tree::has_directories;
use crate::files::uri::by_depth;
use crate::files::{ABSENT, FileLayer, local, pool, tolerate};
use crate::fs::{Filesystem, FsPath, WriteMode, WriteOptions};
use crate::{Code, Error, Result};

const CHUNK: usize = 1 << 20;

impl Transfer<'_> {
    /// How many of the files below two URIs are copied at once.
    pub(super) fn jobs(&self, from: &FsPath, to: &FsPath) -> usize {
        // The permissions of a new archive are narrowed by one member after the other.
        if self.terms.new_archive.is_some() { 1 } else { self.layer.jobs([from, to]) }
    }

    pub(super) fn copy_all(&mut self, steps: &[Step]) -> Result<()> {
        let (directories, files): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.metadata.is_dir());
        self.total = files.iter().filter_map(|step| step.metadata.size).fold(0, u64::saturating_add);
        let Some(root) = directories.first() else { return files.iter().try_for_each(|step| self.copy_member(step)) };
        let (jobs, mut read_only) = (self.jobs(&root.from, &root.to), Vec::new());
        for level in by_depth(directories, |step| &step.to) {
            let (layer, terms) = (&self.layer, &self.terms);
            let later = pool::map(jobs, &level, |step| copy_directory(layer, terms, step))?;
            read_only.extend(level.into_iter().zip(later).filter_map(|(step, bits)| Some((&step.to, bits?))));
        }
        self.copy_files(jobs, &files)?;
        read_only.into_iter().rev().try_for_each(|(directory, bits)| privacy::narrow(&self.layer, directory, bits))
    }

    fn copy_files(&mut self, jobs: usize, files: &[&Step]) -> Result<()> {
        let clashes = clashes(files.iter().map(|step| (&*step.to, false)));
        let among =
            |is_clash| files.iter().zip(&clashes).filter(move |(_, own)| **own == is_clash).map(|(step, _)| *step);
        let at_once: Vec<_> = among(false).collect();
        let checked = self.layer.remembering().check_targets(&Vec::from_iter(at_once.iter().map(|step| &*step.to)))?;
        let load = |step: &&Step| Load::of_copy(&self.layer, &step.from, &step.to, step.metadata.size);
        let loads: Vec<_> = at_once.iter().map(load).collect();
        self.spread_own(jobs, &loads, |index, transfer| {
            transfer.terms.is_checked = checked[index];
            transfer.copy_member(at_once[index])
        })?;
        self.terms.is_checked = false;
        among(true).try_for_each(|step| self.copy_member(step))
    }

    fn copy_member(&mut self, step: &Step) -> Result<()> {
        let bits = privacy::permissions(&self.layer, &step.from)?;
        self.copy_file(step, bits.map(|bits| if self.terms.stays_writable { bits | 0o600 } else { bits }))?;
        protect_archive(&self.layer, &self.terms, bits)
    }

    /// `permissions` are those of a new file.
    pub(super) fn copy_file(&mut self, Step { from, to, metadata, .. }: &Step, permissions: Option<u32>) -> Result<()> {
        let layer = self.layer.clone();
        let (source, target) = (layer.place("copy", from)?, layer.place("copy to", to)?);
        // A name that is checked is like no other of this transfer.
        if self.terms.must_be_new
            && !self.terms.is_checked
            && tolerate(layer.stat(to), ABSENT)?.is_some_and(|found| !found.is_dir())
        {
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
        let options = options.with_size(metadata.size).checked(self.terms.is_checked);
        let own = |filesystem: &dyn Filesystem| {
            // The slot has no way to report progress.
            if source.scheme.is_local() {
                local::copy(source.path, target.path, &options, |bytes| self.advance(bytes))
            } else {
                let copied =
                    tolerate(filesystem.copy_with(source.path, target.path, &options), &[Code::UNIMPLEMENTED])?;
                copied.map_or_else(|| filesystem.copy(source.path, target.path), Ok).and_then(|()| self.advance(size))
            }
        };
        if source.offer_towards(&target, own)?.is_some() {
            return Ok(());
        }
        self.is_put_off = !self.may_stream;
        if self.may_stream { self.stream(from, to, &options) } else { Ok(()) }
    }

    fn stream(&mut self, from: &FsPath, to: &FsPath, options: &WriteOptions) -> Result<()> {
        let layer = self.layer.clone();
        let reader = layer.open_reader_for(from, 0, options.size.filter(|size| *size != 0).unwrap_or(u64::MAX))?;
        let size = tolerate(reader.size(), &[Code::UNIMPLEMENTED])?;
        let mut writer = layer.open_writer_with(to, options)?;
        protect_archive(&layer, &self.terms, options.permissions)?;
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
}

/// Gives the permissions that the copy gets once it is full, if those keep its owner from filling it.
fn copy_directory(layer: &FileLayer, terms: &Terms, step: &Step) -> Result<Option<u32>> {
    let bits = privacy::permissions(layer, &step.from)?;
    let is_new = make_directory(layer, step)?;
    if let Some(bits) = bits.filter(|_| is_new) {
        // It is private before anything is in it.
        privacy::narrow(layer, &step.to, bits | 0o700)?;
    }
    protect_archive(layer, terms, bits)?;
    Ok(bits.filter(|bits| is_new && bits & 0o700 != 0o700 && !terms.stays_writable))
}

/// Whether the directory is new.
fn make_directory(layer: &FileLayer, Step { from, to, .. }: &Step) -> Result<bool> {
    if !has_directories(layer, to)? {
        return Ok(false);
    }
    let is_new = tolerate(layer.create_dir(to), &[Code::ALREADY_EXISTS])?.is_some();
    if !is_new && !layer.stat(to)?.is_dir() {
        return Err(Error::failed_precondition(format!("cannot copy the directory '{from}' onto the file '{to}'")));
    }
    Ok(is_new)
}

fn protect_archive(layer: &FileLayer, terms: &Terms, member: Option<u32>) -> Result<()> {
    let both = terms.new_archive.as_ref().zip(member);
    both.map_or(Ok(()), |(archive, member)| privacy::protect_archive(layer, archive, member))
}
