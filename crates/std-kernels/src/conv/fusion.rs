//! The bias, the addend and the activation that an op with packed weights applies to its product.

use opdock_plugin_api::math::Functions;
use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{Layout, broadcast_dims, element_count, with_fusion};

use crate::math::approximate_gelu;
use crate::product::{Finish, Target};

pub(super) const ACTIVATION: &str =
    "activation: {'Identity', 'Relu', 'Relu6', 'Sigmoid', 'Tanh', 'Swish', 'Gelu', 'GeluApproximate'} = 'Identity'";

/// Computes a product that is not empty.
type Compute<'a> = &'a dyn for<'t> Fn(Finish<f32>, Target<'t, f32>) -> Result<&'t mut [f32]>;

pub(super) struct Fusion {
    activation: Finish<'static, f32>,
}

impl Fusion {
    pub(super) fn new(attrs: Attrs) -> Result<Fusion> {
        let clamp = |high| Finish { bounds: Some([0.0, high]), ..Finish::default() };
        macro_rules! each {
            (|$x:ident| $result:expr) => {{
                let function: fn(&mut [f32]) = with_fusion!(F => |values| simd::dispatch_heavy(#[inline(always)] || {
                    for value in values {
                        let $x = *value;
                        *value = $result;
                    }
                }));
                Finish { function: Some(function), ..Finish::default() }
            }};
        }
        let activation = match attrs.get::<String>("activation")?.as_str() {
            "Relu" => clamp(f32::INFINITY),
            "Relu6" => clamp(6.0),
            "Sigmoid" => each!(|x| Functions::<F>::sigmoid(x)),
            "Tanh" => each!(|x| Functions::<F>::tanh(x)),
            "Swish" => each!(|x| x * Functions::<F>::sigmoid(x)),
            "Gelu" => each!(|x| x * Functions::<F>::normal_cdf(x)),
            "GeluApproximate" => each!(|x| approximate_gelu::<F, _>(x)),
            _ => Finish::default(),
        };
        Ok(Fusion { activation })
    }

    /// The output's shape, from that of the product.
    pub(super) fn shape(context: &ShapeContext, product: Shape) -> Result<Shape> {
        match context.optional_input("addend")? {
            Some(addend) => product.broadcast(&addend),
            None => Ok(product),
        }
    }

    /// `dims` are those of the product.
    pub(super) fn run(
        &self,
        context: Context,
        dims: &[usize],
        bias: Option<Input<f32>>,
        addend: Option<Input<f32>>,
        output: Output<f32>,
        compute: Compute,
    ) -> Result<()> {
        let (bias, len) = (per_channel("bias", &bias, dims[dims.len() - 1])?, element_count(dims)?);
        let finish = Finish { bias, ..self.activation };
        let whole = broadcast_dims(dims, addend.as_ref().map_or(&[], Input::dims))?.into_owned();
        match addend {
            _ if whole.contains(&0) => output.copy_from(&whole, &[]),
            None => output.write_uninit(dims, |slots| compute(finish, Target::fresh(slots))).map(drop),
            Some(addend) if addend.dims() == whole && whole == dims => {
                compute(finish, Target::onto(output.start_from(addend)?)).map(drop)
            }
            Some(addend) => {
                let terms = output.write(&whole, |output| {
                    Layout::broadcast(addend.dims(), &whole).gather(&addend, 0..output.remaining(), output);
                    Ok(())
                })?;
                if terms.len() == len {
                    return compute(finish, Target::onto(terms)).map(drop);
                }
                let product = compute(Finish { bias, ..Finish::default() }, Target::over(context.scratch(len)?))?;
                let repeated = context.scratch(terms.len())?;
                Layout::broadcast(dims, &whole).copy_to(product, 0, repeated);
                terms.iter_mut().zip(repeated).for_each(|(term, product)| *term += *product);
                self.activation.apply(terms);
                Ok(())
            }
        }
    }
}

/// The values of an input, of any shape, that has one for each output channel.
pub(super) fn per_channel<'a>(name: &str, input: &'a Option<Input<f32>>, channels: usize) -> Result<Option<&'a [f32]>> {
    if let Some(input) = input {
        let dims = input.dims();
        ensure!(input.len() == channels, "{name} must have {channels} elements, but its shape is {dims:?}");
    }
    Ok(input.as_deref())
}
