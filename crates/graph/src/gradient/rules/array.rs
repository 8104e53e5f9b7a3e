//! The longer rules of ops that move elements.

use opdock_host::AttrValue;

use super::{Site, Term, Terms};

const MASKS: &[&str] = &["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];

pub(super) fn transpose<'a>(s: &'a Site<'a>) -> Term<'a> {
    s.dy().with("Transpose", s.x(1).normalized(s.x(1).size()).apply("InvertPermutation"))
}

pub(super) fn concat<'a>(s: &'a Site<'a>) -> Terms<'a> {
    let (count, dy) = (s.step.inputs.len() - 1, s.dy());
    let along = s.x(count).marks(s.y().rank());
    let (mut corner, mut terms) = (along.apply("ZerosLike"), vec![None; count + 1]);
    for (index, term) in terms[..count].iter_mut().enumerate() {
        let shape = s.x(index).shape();
        *term = s.step.wanted[index].then(|| s.op("Slice", &[dy, corner, shape], &[]));
        corner = corner + shape * along;
    }
    Ok(terms)
}

pub(super) fn pack<'a>(s: &'a Site<'a>) -> Terms<'a> {
    let mut attrs = s.attrs(&["axis"]);
    attrs.push(("num", (s.step.inputs.len() as i64).into()));
    Ok(s.run("Unpack", &[s.dy()], &attrs)?.into_iter().map(|slice| Some(s.term(Ok(slice)))).collect())
}

fn output_gradients<'a>(s: &'a Site<'a>) -> Vec<Term<'a>> {
    (0..s.step.outputs.len()).map(|index| s.term(s.step.output_gradient(index))).collect()
}

pub(super) fn identities<'a>(s: &'a Site<'a>) -> Terms<'a> {
    let gradient = |(index, wanted): (usize, &bool)| wanted.then(|| s.term(s.step.output_gradient(index)));
    Ok(s.step.wanted.iter().enumerate().map(gradient).collect())
}

pub(super) fn unpack<'a>(s: &'a Site<'a>) -> Term<'a> {
    s.op("Pack", &output_gradients(s), &s.attrs(&["axis"]))
}

pub(super) fn split<'a>(s: &'a Site<'a>, axis: Term<'a>) -> Term<'a> {
    match &output_gradients(s)[..] {
        [whole] => *whole,
        parts => s.op("ConcatV2", &[parts, &[axis.fixed()]].concat(), &[]),
    }
}

/// Gives each axis of `dy` one before it that counts the copies, and sums over those.
pub(super) fn tile<'a>(s: &'a Site<'a>) -> Term<'a> {
    let sizes = s.op("Pack", &[s.x(1).fixed(), s.x(0).shape()], &[("axis", 1.into())]).flat();
    s.dy().reshape(sizes).with("Sum", s.x(0).rank().range() * 2.0)
}

pub(super) fn slice<'a>(s: &'a Site<'a>) -> Term<'a> {
    let before = s.x(1).index();
    let after = s.x(0).shape() - s.y().shape() - before;
    s.dy().with("Pad", s.op("Pack", &[before, after], &[("axis", 1.into())])).reshape_like(s.x(0))
}

pub(super) fn pad<'a>(s: &'a Site<'a>) -> Term<'a> {
    let before = s.op("Unpack", &[s.x(1).fixed()], &[("num", 2.into()), ("axis", 1.into())]);
    s.op("Slice", &[s.dy(), before, s.x(0).shape()], &[])
}

pub(super) fn pad_constant<'a>(s: &'a Site<'a>) -> Term<'a> {
    let border = s.op("PadV2", &[s.x(0).apply("ZerosLike"), s.x(1), s.dy().number(1.0)], &[]);
    s.dy().only_where(border.is_positive()).sum_to(s.x(2))
}

pub(super) fn strided_slice<'a>(s: &'a Site<'a>) -> Term<'a> {
    let [begin, end, strides] = [1, 2, 3].map(|input| s.x(input).index());
    s.op("StridedSliceGrad", &[s.x(0).shape(), begin, end, strides, s.dy()], &s.attrs(MASKS))
}

pub(super) fn strided_slice_grad<'a>(s: &'a Site<'a>) -> Term<'a> {
    s.op("StridedSlice", &[s.dy(), s.x(1), s.x(2), s.x(3)], &s.attrs(MASKS))
}

/// Sees `params` as `[batches, outer, size, inner]`, and sums the slices of `dy` that came from one place in it.
pub(super) fn gather<'a>(s: &'a Site<'a>) -> Term<'a> {
    let (params, indices) = (s.x(0), s.x(1).index());
    let batch_dims = if let Some(AttrValue::Int(count)) = s.step.attr("batch_dims") { *count } else { 0 };
    let (shape, rank) = (params.shape(), params.rank());
    let (first, axis) = (s.int(batch_dims).normalized(indices.rank()), s.x(2).normalized(rank));
    let between = |start, end| shape.part(start, end).product();
    let [batches, outer, size, inner] =
        [between(s.int(0), first), between(first, axis), between(axis, axis + 1.0), between(axis + 1.0, rank)];
    let picks = indices.shape().part(first, indices.rank()).product();

    let mut places = indices.reshape(s.vector(&[batches, picks]));
    if batch_dims != 0 {
        places = places + (batches.range() * size).with("ExpandDims", s.int(1));
    }
    let swap = |tensor: Term<'a>, sizes| tensor.reshape(s.vector(sizes)).with("Transpose", s.ints([0, 2, 1, 3]));
    let (taken, summed) = ([batches, outer, picks, inner], [batches, size, outer, inner]);
    let sums = s.op("UnsortedSegmentSum", &[swap(s.dy(), &taken), places, batches * size], &[]);
    swap(sums, &summed).reshape_like(params)
}

/// The slices that a negative id left out take their gradient from an added slice of zeros.
pub(super) fn segment_sum<'a>(s: &'a Site<'a>) -> Term<'a> {
    let (dy, ids) = (s.dy(), s.x(1).index());
    let zeros = s.ints([1]).followed_by(dy.shape().part(s.int(1), dy.rank())).with("Fill", dy.number(0.0));
    s.op("GatherV2", &[dy.followed_by(zeros), ids.is_negative().select(s.x(2).index(), ids), s.int(0)], &[])
}
