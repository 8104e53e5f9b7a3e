//! `opdock plugins`: what loaded from where, and what failed and why.

use std::io::{self, Write};

use opdock_host::{Host, Isolation, LoadFailure, PluginInfo};
use serde_json::{Value, json};

use crate::console::{Outcome, table};

#[derive(clap::Args)]
pub(crate) struct Plugins {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Plugins {
    pub(super) fn execute(self, host: &Host, out: &mut dyn Write) -> Outcome {
        let (plugins, failures) = (host.plugins(), host.failures());
        if self.json {
            let loaded: Value = plugins.iter().map(|plugin| plugin_json(plugin)).collect();
            let failed: Value = failures.iter().map(failure_json).collect();
            return Ok(writeln!(out, "{:#}", json!({ "loaded": loaded, "failed": failed }))?);
        }
        plugins.iter().try_for_each(|plugin| describe(out, plugin))?;
        for LoadFailure { error, .. } in &failures {
            writeln!(out, "failed[{}]: {error}", error.code())?;
        }
        Ok(())
    }
}

fn describe(out: &mut dyn Write, plugin: &PluginInfo) -> io::Result<()> {
    writeln!(out, "{}", format!("{} {}", plugin.name, plugin.version).trim_end())?;
    let rows = [
        ("from", plugin.path.as_ref().map_or("the host itself".into(), |path| path.display().to_string())),
        ("namespace", plugin.namespace.clone().unwrap_or_default()),
        ("isolated", plugin.isolation.map(describe_isolation).unwrap_or_default()),
        ("ops", plugin.ops.join(", ")),
        ("kernels for", implemented_ops(plugin).join(", ")),
        ("schemes", plugin.schemes.join(", ")),
    ];
    let rows = rows.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| [label.into(), text]);
    table(out, "  ", &rows.collect::<Vec<_>>())
}

fn describe_isolation(isolation: Isolation) -> String {
    isolation.timeout().map_or("with no time-out".into(), |timeout| format!("with a time-out of {timeout:?}"))
}

fn implemented_ops(plugin: &PluginInfo) -> Vec<&str> {
    let mut ops: Vec<_> = plugin.kernels.iter().map(|kernel| kernel.op.as_str()).collect();
    ops.sort_unstable();
    ops.dedup();
    ops
}

fn plugin_json(plugin: &PluginInfo) -> Value {
    json!({
        "name": plugin.name,
        "version": plugin.version,
        "path": plugin.path.as_ref().map(|path| path.to_string_lossy()),
        "namespace": plugin.namespace,
        "isolated": plugin.isolation.is_some(),
        "timeout": plugin.isolation.and_then(|isolation| Some(isolation.timeout()?.as_secs_f64())),
        "abi_version": format!("{}.{}", plugin.abi_version.0, plugin.abi_version.1),
        "ops": plugin.ops,
        "kernels_for": implemented_ops(plugin),
        "schemes": plugin.schemes,
    })
}

fn failure_json(LoadFailure { path, error, .. }: &LoadFailure) -> Value {
    json!({ "path": path.to_string_lossy(), "code": error.code().to_string(), "message": error.message() })
}
