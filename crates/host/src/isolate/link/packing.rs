//! Tensors and attributes into messages, and out of them with every claim checked.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use opdock_plugin_api::ensure;
use serde_bytes::ByteBuf;

use super::channel::MAX_DESCRIPTORS;
use super::message::{self, AttrItem, Elements, Id, Packed};
use super::segment::{Mapping, Segment};
use super::{Exchange, Peer};
use crate::schema::AttrKind;
use crate::tensor::{Access, Header, Owner};
use crate::{Allocator, AttrValue, DType, Device, Error, Result, Tensor, TensorView, fork};

/// Tensors of this many bytes go through shared memory.
const SHARED: usize = 64 << 10;
/// Tensors of this many bytes stay there. A smaller one would hold far more memory than it needs.
const MAPPED: usize = 1 << 20;

/// An attribute, as a kernel or a shape function is given it.
pub(crate) struct Attr {
    pub(crate) name: String,
    pub(crate) kind: AttrKind,
    pub(crate) value: AttrValue,
}

/// An object of the peer's, which the next message releases once this is dropped.
struct Borrowed(Arc<Peer>, Id);

impl Drop for Borrowed {
    fn drop(&mut self) {
        let _ = self.0.holdings(|holdings| holdings.released.push(self.1));
    }
}

/// The memory of a tensor that lies in a segment of the peer's.
struct Loan {
    _mapping: Mapping,
    peer: Arc<Peer>,
    id: Id,
    forks: u32,
}

impl Drop for Loan {
    fn drop(&mut self) {
        // A forked process may still have the tensor, so the segment must never be used for another.
        if self.forks == fork::count() {
            drop(Borrowed(self.peer.clone(), self.id));
        }
    }
}

impl Exchange<'_> {
    pub(crate) fn pack(&mut self, tensor: &TensorView) -> Result<Packed> {
        self.pack_with(tensor, |target, source| target.copy_from_slice(source))
    }

    /// `copy` puts the bytes of a large tensor into shared memory.
    pub(crate) fn pack_with(&mut self, tensor: &TensorView, copy: impl FnOnce(&mut [u8], &[u8])) -> Result<Packed> {
        let elements = match tensor.dtype() {
            DType::RESOURCE => Elements::Handle(self.pack_handle(tensor)?),
            DType::STRING => {
                let (mut lengths, mut bytes) = (Vec::with_capacity(tensor.len()), ByteBuf::new());
                for string in tensor.strings()? {
                    lengths.push(string.len());
                    bytes.extend_from_slice(string);
                }
                Elements::Strings { lengths, bytes }
            }
            _ => match tensor.as_bytes()? {
                bytes if bytes.len() < SHARED || self.outgoing.len() == MAX_DESCRIPTORS => {
                    Elements::Inline(bytes.to_vec().into())
                }
                bytes => Elements::Shared(self.lend(bytes, copy)?),
            },
        };
        Ok(Packed { dtype: tensor.dtype().0, dims: tensor.dims().into(), elements })
    }

    fn pack_handle(&self, handle: &TensorView) -> Result<Id> {
        let handle = Tensor::sharing(handle)?;
        if self.peer.is_child() {
            return self.peer.export(Arc::new(handle));
        }
        // SAFETY: every handle in a child comes from `unpack_handle`, and its element is the id.
        Ok(unsafe { handle.data().cast::<Id>().read() })
    }

    fn lend(&mut self, bytes: &[u8], copy: impl FnOnce(&mut [u8], &[u8])) -> Result<Id> {
        let allocated = || allocations().iter().find(|segment| ptr::eq(segment.address(), bytes.as_ptr())).cloned();
        let segment = match (!self.peer.is_child()).then(allocated).flatten() {
            Some(segment) => segment,
            None => {
                let segment = take_segment(self.peer, bytes.len())?;
                // SAFETY: the segment has room for the bytes, and nobody else uses it.
                copy(unsafe { std::slice::from_raw_parts_mut(segment.address(), bytes.len()) }, bytes);
                segment
            }
        };
        if !self.peer.is_child() {
            segment.set_writable(false)?;
        }
        self.peer.export(self.outgoing.push_mut(segment).loans.clone())
    }

    pub(crate) fn unpack(&mut self, Packed { dtype, dims, elements }: Packed) -> Result<Tensor> {
        let (peer, dtype) = (self.peer, DType(dtype));
        let misfit = || peer.distrust("a tensor whose type, shape and size disagree");
        let header = Header::on_cpu(dtype, &dims, ptr::null_mut());
        let is_known = DType::all().any(|known| known == dtype);
        let (len, size) = is_known.then(|| header.measure().ok()).flatten().ok_or_else(misfit)?;
        match elements {
            Elements::Handle(id) if dtype == DType::RESOURCE && len == 1 => self.unpack_handle(id, header),
            Elements::Strings { lengths, bytes } if dtype == DType::STRING && lengths.len() == len => {
                let mut rest = &bytes[..];
                let strings = lengths.iter().map(|len| rest.split_off(..*len)).collect::<Option<Vec<_>>>();
                Tensor::from_strings(&dims, strings.filter(|_| rest.is_empty()).ok_or_else(misfit)?)
            }
            // SAFETY: there are as many bytes as the tensor has.
            Elements::Inline(bytes) if dtype.is_plain() && bytes.len() == size => unsafe {
                copy(header, bytes.as_ptr())
            },
            Elements::Shared(id) if dtype.is_plain() => self.borrow(id, header, size),
            _ => Err(misfit()),
        }
    }

    pub(crate) fn unpack_all(&mut self, tensors: Vec<Packed>) -> Result<Vec<Tensor>> {
        tensors.into_iter().map(|tensor| self.unpack(tensor)).collect()
    }

    fn unpack_handle(&self, id: Id, header: Header) -> Result<Tensor> {
        if self.peer.is_child() {
            return self.peer.object::<Tensor>(id)?.reshape(header.dims);
        }
        let owner = Arc::new(Borrowed(self.peer.clone(), id));
        let data = ptr::from_ref(&owner.1).cast_mut().cast();
        // SAFETY: the owner has the one element.
        unsafe { Tensor::wrap(Header { data, ..header }, Owner::Memory(Box::new(owner), Access::Frozen)) }
    }

    fn borrow(&mut self, id: Id, header: Header, size: usize) -> Result<Tensor> {
        let forks = fork::count();
        let mapping = self.incoming.pop_front().and_then(|file| Mapping::of_segment(&file, size));
        let mapping =
            mapping.ok_or_else(|| self.peer.distrust("shared memory that is missing, too small or not sealed"))??;
        let data = mapping.address();
        let loan = Loan { _mapping: mapping, peer: self.peer.clone(), id, forks };
        // SAFETY: the mapping has `size` bytes for good. Only a `bool` could be made invalid by a later write of the
        // peer's, so those are copied. The rest counts as lent, and is copied by whoever keeps it for long.
        unsafe {
            if size < MAPPED || header.dtype == DType::BOOL {
                return copy(header, data);
            }
            Tensor::wrap(Header { data, ..header }, Owner::Memory(Box::new(loan), Access::Lent))
        }
    }

    pub(crate) fn pack_attrs(&mut self, attrs: &[Attr]) -> Result<Vec<message::Attr>> {
        let mut packed = Vec::new();
        for Attr { name, kind, value } in attrs {
            let items = value.items().iter().map(|item| self.pack_item(item)).collect::<Result<_>>()?;
            let is_list = matches!(value, AttrValue::List(_));
            packed.push(message::Attr { name: name.clone(), kind: kind.0, is_list, items });
        }
        Ok(packed)
    }

    fn pack_item(&mut self, item: &AttrValue) -> Result<AttrItem> {
        Ok(match item {
            AttrValue::Int(number) => AttrItem::Int(*number),
            AttrValue::Float(number) => AttrItem::Float(*number),
            AttrValue::Bool(flag) => AttrItem::Bool(*flag),
            AttrValue::String(bytes) => AttrItem::String(bytes.clone().into()),
            AttrValue::Type(dtype) => AttrItem::Type(dtype.0),
            AttrValue::Shape(shape) => AttrItem::Shape(shape.into()),
            AttrValue::Tensor(tensor) => AttrItem::Tensor(self.pack(tensor)?),
            AttrValue::Function(name) => AttrItem::Function(name.clone()),
            AttrValue::List(_) => return Err(Error::internal("a list holds a list")),
        })
    }

    pub(crate) fn unpack_attrs(&mut self, packed: Vec<message::Attr>) -> Result<Vec<Attr>> {
        let mut attrs = Vec::new();
        for message::Attr { name, kind, is_list, items } in packed {
            let mut items = items.into_iter().map(|item| self.unpack_item(item)).collect::<Result<Vec<_>>>()?;
            ensure!(is_list || items.len() == 1, "attr '{name}' has {} values", items.len());
            let value = if is_list { AttrValue::List(items) } else { items.remove(0) };
            attrs.push(Attr { name, kind: AttrKind(kind), value });
        }
        Ok(attrs)
    }

    fn unpack_item(&mut self, item: AttrItem) -> Result<AttrValue> {
        Ok(match item {
            AttrItem::Int(number) => AttrValue::Int(number),
            AttrItem::Float(number) => AttrValue::Float(number),
            AttrItem::Bool(flag) => AttrValue::Bool(flag),
            AttrItem::String(bytes) => AttrValue::String(bytes.into_vec()),
            AttrItem::Type(dtype) => AttrValue::Type(DType(dtype)),
            AttrItem::Shape(dims) => AttrValue::Shape(dims.into()),
            AttrItem::Tensor(tensor) => AttrValue::Tensor(self.unpack(tensor)?),
            AttrItem::Function(name) => AttrValue::Function(name),
        })
    }
}

/// # Safety
/// `source` leads to the numbers that the header describes.
unsafe fn copy(header: Header, source: *const u8) -> Result<Tensor> {
    // SAFETY: all of the new tensor is written.
    unsafe {
        let tensor = Tensor::uninit(header.dtype, header.dims)?;
        tensor.data().copy_from_nonoverlapping(source, tensor.byte_len());
        Ok(tensor)
    }
}

fn take_segment(peer: &Peer, size: usize) -> Result<Arc<Segment>> {
    if let Some(segment) = peer.holdings(|holdings| holdings.segments.reuse(size))? {
        return if peer.is_child() { Ok(segment) } else { segment.set_writable(true).map(|()| segment) };
    }
    let segment = Arc::new(Segment::new(size)?);
    peer.holdings(|holdings| holdings.segments.keep(&segment)).map(|()| segment)
}

/// The segments that a child's allocator has given out.
fn allocations() -> MutexGuard<'static, Vec<Arc<Segment>>> {
    static ALLOCATIONS: Mutex<Vec<Arc<Segment>>> = Mutex::new(Vec::new());
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lets a kernel in a child write its large outputs straight into shared memory.
pub(crate) struct SharedAllocator(pub(crate) Arc<Peer>);

fn small_layout(size: usize) -> Layout {
    Layout::from_size_align(size, 64).expect("the size is small")
}

// SAFETY: a segment starts on a page, has room, and is not reused while `allocations` holds it.
unsafe impl Allocator for SharedAllocator {
    fn device(&self) -> Device {
        Device::CPU
    }

    fn allocate(&self, size: usize) -> Result<NonNull<u8>> {
        let address = if size < SHARED {
            // SAFETY: the size is never 0.
            unsafe { alloc::alloc(small_layout(size)) }
        } else {
            let segment = take_segment(&self.0, size)?;
            allocations().push_mut(segment).address()
        };
        NonNull::new(address).ok_or_else(|| Error::resource_exhausted("out of memory"))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, size: usize) {
        if size < SHARED {
            // SAFETY: `allocate` gave the block for this size.
            unsafe { alloc::dealloc(block.as_ptr(), small_layout(size)) };
        } else {
            allocations().retain(|segment| segment.address() != block.as_ptr());
        }
    }
}
