//! Topological order, with a stack of its own so that a long chain cannot overflow the thread's.

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Open,
    Done,
}

/// The vertices that `roots` reach, each after those that it leads to, or else the vertices of a cycle.
///
/// Vertices are below `count`. `edge(vertex, n)` is `None` past a vertex's last edge, and `Some(None)` for an edge that
/// is to be ignored.
pub(crate) fn topological(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    edge: impl Fn(usize, usize) -> Option<Option<usize>>,
) -> Result<Vec<usize>, Vec<usize>> {
    let (mut marks, mut order) = (vec![Mark::Unseen; count], Vec::new());
    let mut path: Vec<(usize, usize)> = Vec::new();
    for root in roots {
        if marks[root] == Mark::Unseen {
            marks[root] = Mark::Open;
            path.push((root, 0));
        }
        while let Some((vertex, position)) = path.pop() {
            let Some(next) = edge(vertex, position) else {
                marks[vertex] = Mark::Done;
                order.push(vertex);
                continue;
            };
            path.push((vertex, position + 1));
            match next.map(|next| (next, marks[next])) {
                Some((next, Mark::Unseen)) => {
                    marks[next] = Mark::Open;
                    path.push((next, 0));
                }
                Some((next, Mark::Open)) => {
                    return Err(path.into_iter().map(|step| step.0).skip_while(|vertex| *vertex != next).collect());
                }
                Some((_, Mark::Done)) | None => {}
            }
        }
    }
    Ok(order)
}
