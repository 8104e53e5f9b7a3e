//! Ops that resize images. Positions are worked out in `f32` by TensorFlow's steps, so the same pixels are chosen.

use opdock_plugin_api::element_count;
use opdock_plugin_api::prelude::*;

use crate::array::copy_rows;
use crate::declare::{cpu, known, one, op};
use crate::index;
use crate::math::as_floats;

const PIXELS: &str = "T: {int8, uint8, int16, uint16, int32, int64, half, bfloat16, float, double}";

/// The longest side of a result. Beyond it, an `f32` cannot tell neighbouring pixels apart.
const LONGEST: i64 = 1 << 24;

type Method = fn(Grid, Context, &TensorView, &[usize], AnyOutput) -> Result<()>;

pub(super) fn register(plugin: &mut Plugin) -> Result<()> {
    for (name, output, doc, method) in [
        ("ResizeNearestNeighbor", "T", "Resizes images, taking the nearest pixel.", nearest as Method),
        ("ResizeBilinear", "float", "Resizes images, interpolating between four pixels.", bilinear),
        ("ResizeBicubic", "float", "Resizes images, interpolating between sixteen pixels.", bicubic),
    ] {
        let attrs = [PIXELS, "align_corners: bool = false", "half_pixel_centers: bool = false"];
        op(plugin, &format!("{name}(images: T, size: int32) -> resized_images: {output}"), &attrs, doc)
            .shape(one(|context| resized(&context.input("images")?, context.value("size"))));
        plugin.kernel(cpu(name).create(Grid::read).compute(
            move |grid: &Grid, context: Context, images: AnyInput, size: AnyInput, output: AnyOutput| {
                let dims = known(resized(&images.dims().into(), Some(&size))?)?;
                element_count(&dims)?;
                method(*grid, context, &images, &dims, output)
            },
        ))?;
    }
    Ok(())
}

/// The height and the width in an input.
pub(super) fn image_size(name: &str, size: Option<&TensorView>) -> Result<[Option<usize>; 2]> {
    match size.map(|size| index::vector(name, size)).transpose()?.as_deref() {
        None => Ok([None; 2]),
        Some(&[height, width]) if height.min(width) > 0 && height.max(width) <= LONGEST => {
            Ok([Some(height as usize), Some(width as usize)])
        }
        Some(other) => {
            Err(Error::invalid_argument(format!("{name} must be two numbers from 1 to {LONGEST}, but it is {other:?}")))
        }
    }
}

fn resized(images: &Shape, size: Option<&TensorView>) -> Result<Shape> {
    let (dims, [height, width]) =
        (images.with_rank(4).map_err(|error| error.context("images"))?, image_size("size", size)?);
    ensure!(!dims[1..].contains(&Some(0)), "images of the shape {images} are empty");
    Ok(Shape::new([dims[0], height, width, dims[3]]))
}

/// What the two images have in common.
#[derive(Clone, Copy, PartialEq)]
enum Grid {
    /// The first pixel.
    Origin,
    /// The first pixel and the last.
    Corners,
    /// The outer edges.
    Edges,
}

impl Grid {
    fn read(attrs: Attrs) -> Result<Grid> {
        match (attrs.get("align_corners")?, attrs.get("half_pixel_centers")?) {
            (false, false) => Ok(Grid::Origin),
            (true, false) => Ok(Grid::Corners),
            (false, true) => Ok(Grid::Edges),
            _ => Err(Error::invalid_argument("align_corners and half_pixel_centers cannot both be set")),
        }
    }

    /// The distance from the input's edge of an output pixel, along an axis that is resized `from` one size `to` another.
    fn distance(self, pixel: usize, from: usize, to: usize) -> f32 {
        match self {
            Grid::Corners if to > 1 => pixel as f32 * ((from - 1) as f32 / (to - 1) as f32),
            Grid::Edges => (pixel as f32 + 0.5) * (from as f32 / to as f32),
            _ => pixel as f32 * (from as f32 / to as f32),
        }
    }

    /// The same from the centre of the input's first pixel.
    fn position(self, pixel: usize, from: usize, to: usize) -> f32 {
        self.distance(pixel, from, to) - if self == Grid::Edges { 0.5 } else { 0.0 }
    }
}

fn nearest(grid: Grid, _: Context, images: &TensorView, dims: &[usize], output: AnyOutput) -> Result<()> {
    let own = images.dims();
    let source = |pixel: usize, axis: usize| {
        let distance = grid.distance(pixel, own[axis], dims[axis]);
        (if grid == Grid::Corners { distance.round() } else { distance } as usize).min(own[axis] - 1)
    };
    copy_rows(images, dims, dims[3], output, |pixel| {
        let (line, x) = (pixel / dims[2], pixel % dims[2]);
        Some(((line / dims[1] * own[1] + source(line % dims[1], 1)) * own[2] + source(x, 2)) * dims[3])
    })
}

/// The two pixels around a position along one axis, and the weight of the second.
#[derive(Clone, Copy)]
pub(super) struct Between {
    pub(super) pixels: [usize; 2],
    weight: f32,
}

impl Between {
    pub(super) fn new(position: f32, size: usize) -> Between {
        Between {
            pixels: [position.floor(), position.ceil()].map(|at| (at as usize).min(size - 1)),
            weight: position - position.floor(),
        }
    }
}

/// Writes the channels at one position of an image whose rows have `width` pixels.
#[inline(always)]
pub(super) fn interpolate(image: &[f32], width: usize, channels: usize, y: Between, x: Between, sink: &mut Sink<f32>) {
    let pixel = |row: usize, column: usize| &image[(y.pixels[row] * width + x.pixels[column]) * channels..][..channels];
    let (top_left, top_right, bottom_left, bottom_right) = (pixel(0, 0), pixel(0, 1), pixel(1, 0), pixel(1, 1));
    let mix = |first: f32, second: f32, weight: f32| first + (second - first) * weight;
    sink.extend_with(channels, |at| {
        mix(mix(top_left[at], top_right[at], x.weight), mix(bottom_left[at], bottom_right[at], x.weight), y.weight)
    });
}

fn bilinear(grid: Grid, context: Context, images: &TensorView, dims: &[usize], output: AnyOutput) -> Result<()> {
    let (own, values) = (images.dims(), as_floats(context, images)?);
    if own == dims {
        return output.typed().copy_from(dims, values);
    }
    let between = |pixel: usize, axis: usize| Between::new(grid.position(pixel, own[axis], dims[axis]), own[axis]);
    output.typed().write_rows(dims, dims[2] * dims[3], |lines, sink| {
        let columns: Vec<_> = (0..dims[2]).map(|x| between(x, 2)).collect();
        for line in lines {
            let (image, y) = (&values[line / dims[1] * own[1] * own[2] * own[3]..], between(line % dims[1], 1));
            columns.iter().for_each(|x| interpolate(image, own[2], own[3], y, *x, sink));
        }
        Ok(())
    })
}

/// The four pixels around a position along one axis, with their weights by Keys's cubic convolution.
fn cubic_taps(grid: Grid, position: f32, size: usize) -> [(usize, f32); 4] {
    // TensorFlow takes the weights from a table with this many steps between two pixels.
    const STEPS: f32 = 1024.0;
    let slope = if grid == Grid::Edges { -0.5 } else { -0.75 };
    let fraction = ((position - position.floor()) * STEPS).round_ties_even() / STEPS;
    let taps = [-1.0, 0.0, 1.0, 2.0].map(|offset: f32| {
        let (pixel, distance) = (position.floor() + offset, f64::from((offset - fraction).abs()));
        let weight = match distance {
            _ if grid == Grid::Edges && !(0.0..size as f32).contains(&pixel) => 0.0,
            ..=1.0 => ((slope + 2.0) * distance - (slope + 3.0)) * distance * distance + 1.0,
            _ => slope * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
        };
        ((pixel as usize).min(size - 1), weight as f32)
    });
    let total: f32 = if grid == Grid::Edges { taps.iter().map(|tap| tap.1).sum() } else { 1.0 };
    taps.map(|(pixel, weight)| (pixel, weight * total.recip()))
}

fn bicubic(grid: Grid, context: Context, images: &TensorView, dims: &[usize], output: AnyOutput) -> Result<()> {
    let (own, values) = (images.dims(), as_floats(context, images)?);
    let taps = |pixel: usize, axis: usize| cubic_taps(grid, grid.position(pixel, own[axis], dims[axis]), own[axis]);
    let (channels, line_len) = (own[3], own[2] * own[3]);
    output.typed::<f32>().write_rows(dims, dims[2] * channels, |lines, sink| {
        let (columns, mut mixed): (Vec<_>, _) = ((0..dims[2]).map(|x| taps(x, 2)).collect(), vec![0.0; line_len]);
        for line in lines {
            let rows = taps(line % dims[1], 1)
                .map(|(y, weight)| (&values[(line / dims[1] * own[1] + y) * line_len..], weight));
            mixed
                .iter_mut()
                .enumerate()
                .for_each(|(at, value)| *value = rows.iter().map(|(row, weight)| row[at] * weight).sum());
            for column in &columns {
                sink.extend_with(channels, |at| {
                    column.iter().map(|(x, weight)| mixed[x * channels + at] * weight).sum()
                });
            }
        }
        Ok(())
    })
}
