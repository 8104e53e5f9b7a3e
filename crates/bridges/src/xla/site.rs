//! From the text in a custom call to its prepared op, which is too slow a way to go at each call.

use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use foldhash::HashMap;
use opdock_host::{Device, Host, PreparedOp, Result};

use super::description;
use crate::Framework;

/// The states of kernels are in the host's cache, so forgetting what is here loses nothing.
const MAX_SITES: usize = 4096;

/// What all custom calls with one description do on one platform.
pub(super) struct Site {
    pub(super) op: PreparedOp,
    /// The inputs that a kernel on a device needs in host memory. The attr `constants` has their values.
    pub(super) host_inputs: Vec<usize>,
    generation: u64,
}

type Sites = RwLock<HashMap<Box<[u8]>, Arc<Site>>>;

#[inline]
pub(super) fn find(host: &Host, device: Device, description: &[u8]) -> Result<Arc<Site>> {
    static SITES: LazyLock<[Sites; 2]> = LazyLock::new(Default::default);
    let (sites, generation) = (&SITES[usize::from(device != Device::CPU)], host.generation());
    let known = sites.read().unwrap_or_else(PoisonError::into_inner).get(description).cloned();
    match known {
        Some(site) if site.generation == generation => Ok(site),
        _ => Ok(add(sites, Site::new(host, device, description, generation)?, description)),
    }
}

#[cold]
fn add(sites: &Sites, site: Site, description: &[u8]) -> Arc<Site> {
    let (site, mut sites) = (Arc::new(site), sites.write().unwrap_or_else(PoisonError::into_inner));
    if sites.len() >= MAX_SITES {
        sites.clear();
    }
    sites.insert(description.into(), site.clone());
    site
}

impl Site {
    #[cold]
    fn new(host: &Host, device: Device, description: &[u8], generation: u64) -> Result<Site> {
        let op = description::prepare(host, device, &String::from_utf8_lossy(description))?;
        let (schema, signature) = (op.schema(), op.signature());
        if let Some((_, (name, _))) = op.outputs().enumerate().find(|(index, _)| op.result_device(*index) != device) {
            let reason = format!("its {device} kernel gives '{name}' in host memory, where XLA keeps no result");
            return Err(Framework::Jax.refuse(schema, reason));
        }
        let may_stay = |index| op.kernel().takes_device_scalars && schema.inputs[signature.input_arg(index)].is_scalar;
        let inputs = 0..signature.inputs.iter().map(Vec::len).sum();
        let host_inputs = inputs.filter(|index| op.input_device(*index) != device && !may_stay(*index)).collect();
        Ok(Site { op, host_inputs, generation })
    }
}
