//! Uses two running workers in one way, and panics if they do not behave: `cluster_client SCENARIO PLUGINS ADDRESS...`.
//!
//! tests/python/cluster starts the workers, of which only task 1 has the plugins, and runs each scenario in the table.

mod failures;
mod membership;
mod ops;
mod rig;
mod teams;
mod transfers;

use self::rig::Rig;

macro_rules! scenarios {
    ($($area:ident::$name:ident,)*) => {
        const SCENARIOS: &[(&str, fn(&Rig))] = &[$((concat!(stringify!($area), "::", stringify!($name)), $area::$name)),*];
    };
}

scenarios! {
    ops::a_product_is_made_on_a_worker_and_stays_there,
    ops::a_plugin_kernel_runs_where_the_plugin_is,
    ops::a_float_attr_arrives_with_its_64_bits,
    ops::every_kind_of_input_reaches_a_worker,
    ops::variables_are_apart_and_stay_on_their_worker,
    ops::a_function_is_sent_once_and_namesakes_are_apart,
    ops::a_dropped_function_leaves_its_worker,
    ops::a_failure_in_a_batch_is_that_of_its_own_op,
    ops::no_effect_follows_an_uncleared_error,
    ops::threads_share_a_worker,
    transfers::every_type_goes_there_and_across_and_back,
    transfers::a_tensor_goes_straight_from_worker_to_worker,
    transfers::the_client_relays_where_a_worker_cannot_reach_another,
    transfers::a_gibibyte_passes_and_is_released_when_dropped,
    teams::a_function_sums_three_variables_on_a_local_and_on_a_remote_device,
    teams::a_failed_assertion_is_the_error_and_the_next_collective_works,
    teams::data_parallel_training_matches_one_device,
    membership::a_cluster_grows_and_shrinks,
    membership::a_server_def_names_the_jobs_and_the_client,
    failures::a_long_op_outlasts_the_timeout_and_can_be_cancelled,
    failures::a_stopped_worker_runs_out_of_time_and_comes_back_with_its_values,
    failures::a_killed_worker_is_unavailable_and_usable_again_without_its_values,
    failures::a_kernel_that_has_lost_its_state_says_so_once,
}

fn main() {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [name, plugins, addresses @ ..] = &args[..] else { panic!("it takes a scenario, plugins and addresses") };
    let (_, scenario) = SCENARIOS.iter().find(|(known, _)| known == name).expect("there is no such scenario");
    scenario(&Rig::new(plugins, addresses));
}
