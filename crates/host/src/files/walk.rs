//! Walks a tree, for a filesystem that lists only one directory at a time.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Mutex, PoisonError};

use super::tree::check_depth;
use super::{FileLayer, pool, tolerate};
use crate::fs::{Entry, Filesystem, FsPath, FsPathBuf, Listing};
use crate::{Code, Result};

/// How much of each listing is fetched at a time, where several are fetched at once.
const AHEAD: usize = 1000;

pub(super) fn walk(layer: &FileLayer, root: &FsPath) -> Result<Listing> {
    let top = Branch { rest: Some(layer.list(root)?), ..Branch::default() };
    let jobs = layer.jobs([root]);
    Ok(Box::new(Walk { layer: layer.clone(), root: root.into(), jobs, open: vec![top], waiting: Vec::new() }))
}

/// Goes depth first, by `jobs` directories at a time, so it holds at most that many listings per level.
struct Walk {
    layer: FileLayer,
    root: FsPathBuf,
    jobs: usize,
    open: Vec<Branch>,
    /// Those of which more has to be fetched.
    waiting: Vec<Branch>,
}

/// A directory whose entry has been given.
#[derive(Default)]
struct Branch {
    name: FsPathBuf,
    depth: usize,
    fetched: VecDeque<Entry>,
    /// `None` before the listing has been opened, and after its end.
    rest: Option<Listing>,
}

impl Walk {
    fn advance(&mut self) -> Result<Option<Entry>> {
        loop {
            if self.waiting.len() >= self.jobs || self.open.is_empty() {
                self.fetch()?;
            }
            let Some(branch) = self.open.last_mut() else { return Ok(None) };
            let next = match &mut branch.rest {
                Some(rest) if self.jobs == 1 => rest.next().transpose()?,
                _ => branch.fetched.pop_front(),
            };
            let Some(mut entry) = next else {
                self.waiting.extend(self.open.pop().filter(|branch| self.jobs > 1 && branch.rest.is_some()));
                continue;
            };
            entry.name = branch.name.join(&entry.name);
            if entry.metadata.is_dir() {
                self.waiting.push(Branch { name: entry.name.clone(), depth: branch.depth + 1, ..Branch::default() });
            }
            return Ok(Some(entry));
        }
    }

    fn fetch(&mut self) -> Result<()> {
        let (layer, root, jobs) = (&self.layer, &self.root, self.jobs);
        let waiting: Vec<_> = self.waiting.drain(..).map(Mutex::new).collect();
        self.open.extend(pool::map(jobs, &waiting, |branch| {
            let mut branch = mem::take(&mut *branch.lock().unwrap_or_else(PoisonError::into_inner));
            if branch.rest.is_none() {
                check_depth(branch.depth, root)?;
                branch.rest = tolerate(layer.list(&root.join(&branch.name)), &[Code::NOT_FOUND])?;
            }
            if let Some(rest) = branch.rest.as_mut().filter(|_| jobs > 1) {
                branch.fetched = rest.take(AHEAD).collect::<Result<_>>()?;
                branch.rest.take_if(|_| branch.fetched.len() < AHEAD);
            }
            Ok(branch)
        })?);
        Ok(())
    }
}

impl Iterator for Walk {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.advance().inspect_err(|_| (self.open, self.waiting) = Default::default()).transpose()
    }
}
