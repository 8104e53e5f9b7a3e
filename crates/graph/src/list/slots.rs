//! The items of a list, in a tree whose clones share their nodes. So a change to a list that something else still holds
//! copies one path of the tree, and items that were never set take no memory.

use std::sync::Arc;

use opdock_host::Tensor;

const BITS: u32 = 4;
const WIDTH: usize = 1 << BITS;

#[derive(Clone, Default)]
pub(super) struct Slots {
    len: usize,
    /// How many levels lie above the leaves.
    height: u32,
    root: Option<Arc<Node>>,
}

#[derive(Clone)]
enum Node {
    Leaf([Option<Tensor>; WIDTH]),
    Inner([Option<Arc<Node>>; WIDTH]),
}

impl Slots {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The item at an index below the length, if it has been set.
    pub(super) fn get(&self, index: usize) -> Option<&Tensor> {
        let (mut node, mut level) = (&self.root, self.height);
        loop {
            match node.as_deref()? {
                Node::Leaf(items) => return items[digit(index, 0)].as_ref(),
                Node::Inner(children) => (node, level) = (&children[digit(index, level)], level - 1),
            }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Option<&Tensor>> + Clone {
        (0..self.len).map(|index| self.get(index))
    }

    /// The place of the item at an index below the length.
    pub(super) fn slot(&mut self, index: usize) -> &mut Option<Tensor> {
        let (mut node, mut level) = (&mut self.root, self.height);
        loop {
            let empty = || if level == 0 { Node::Leaf(Default::default()) } else { Node::Inner(Default::default()) };
            match Arc::make_mut(node.get_or_insert_with(|| Arc::new(empty()))) {
                Node::Leaf(items) => return &mut items[digit(index, 0)],
                Node::Inner(children) => (node, level) = (&mut children[digit(index, level)], level - 1),
            }
        }
    }

    /// New items are not set.
    pub(super) fn resize(&mut self, len: usize) {
        for index in len..self.len {
            if self.get(index).is_some() {
                *self.slot(index) = None;
            }
        }
        while len > WIDTH << (BITS * self.height) {
            let mut children: [_; WIDTH] = Default::default();
            children[0] = self.root.take();
            (self.root, self.height) = (Some(Arc::new(Node::Inner(children))), self.height + 1);
        }
        self.len = len;
    }
}

/// Which way an index leads at a level of the tree.
fn digit(index: usize, level: u32) -> usize {
    (index >> (BITS * level)) % WIDTH
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_a_clone_copies_one_path_and_leaves_the_original_as_it_was() {
        let mut original = Slots::default();
        for index in 0..5000 {
            original.resize(index + 1);
            *original.slot(index) = Some(Tensor::scalar(index as i64));
        }
        let mut changed = original.clone();
        *changed.slot(1234) = None;
        changed.resize(4990);
        changed.resize(5000);

        let numbers = |slots: &Slots| slots.iter().flatten().map(|item| item.scalar().unwrap()).collect::<Vec<i64>>();
        assert_eq!(numbers(&original), Vec::from_iter(0..5000));
        assert_eq!(numbers(&changed), Vec::from_iter((0..1234).chain(1235..4990)));
        let is_copied = |index: &usize| !std::ptr::eq(original.get(*index).unwrap(), changed.get(*index).unwrap());
        assert_eq!((0..1234).chain(1235..4976).filter(is_copied).count(), WIDTH - 1);
    }
}
