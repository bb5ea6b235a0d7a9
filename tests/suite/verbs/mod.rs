//! The verbs fabric by itself, under engines in this process.

mod costs;
mod failures;
pub mod instructions;
mod late;
mod one_sided;
mod ports;
pub mod rig;
mod transfers;

use weft_tests::{Route, Suite};

pub fn cases(suite: &mut Suite) {
    macro_rules! in_the_guest {
        ($($module:ident::$case:ident,)*) => {$(
            suite.test(stringify!($case), $module::$case).routes(&[Route::Verbs]);
        )*};
    }
    let loads = suite.rust_program("loads", instructions::run_loads);
    let case = suite
        .test("an_operation_costs_few_instructions", move |bed| instructions::are_few(bed, &loads));
    case.routes(&[Route::Verbs]).timeout(300);
    let link = suite.rust_program("released_greetings", ports::link_with_released_greetings);
    let case = suite.test("a_released_peer_is_met_in_the_first_partition", move |bed| {
        ports::a_released_peer_is_met_in_the_first_partition(bed, &link)
    });
    case.routes(&[Route::Verbs]);
    let steps = suite.rust_program("one_sided_steps", one_sided::steps);
    let case = suite.test("puts_and_gets_need_no_copy_and_no_work_at_the_target", move |bed| {
        one_sided::needs_no_copy_and_no_work_at_the_target(bed, &steps)
    });
    case.routes(&[Route::Verbs]);
    let orders = suite.rust_program("each_order", transfers::transfer_in_each_order);
    let case = suite.test("only_transfers_with_no_order_use_relaxed_keys", move |bed| {
        transfers::only_transfers_with_no_order_use_relaxed_keys(bed, &orders)
    });
    case.routes(&[Route::Verbs]);
    let job = suite.rust_program("exchange", late::exchange);
    macro_rules! with_a_job {
        ($($case:ident,)*) => {$(
            let program = job.clone();
            suite.test(stringify!($case), move |bed| late::$case(bed, &program)).routes(&[Route::Verbs]);
        )*};
    }
    with_a_job! {
        a_node_on_tcp_gains_verbs_under_a_running_job,
        devices_that_come_late_are_awaited_and_a_better_one_is_taken,
        an_address_that_comes_late_is_awaited,
    }
    in_the_guest! {
        costs::a_busy_engines_only_system_calls_are_soft_roces_doorbells,
        costs::sixteen_small_operations_in_a_stream_cost_at_most_a_doorbell_and_a_completion,
        costs::bulk_operations_cost_no_allocation_no_copy_and_nothing_at_the_target,
        costs::a_peer_in_use_borrows_credits_among_a_hundred_nodes,
        failures::the_port_and_gid_are_chosen_and_a_wrong_spec_is_explained,
        failures::a_queue_pair_in_error_ends_its_job_alone,
        failures::an_idle_job_notices_the_death_of_its_peer,
        failures::a_silent_peer_is_reported_with_both_gids,
        failures::gids_of_different_families_and_malformed_greetings_are_refused,
        ports::the_fastest_port_that_carries_data_is_chosen,
        ports::a_gid_inside_allow_is_preferred,
        transfers::transfers_beyond_the_longest_message_are_split_and_cross_the_device,
        transfers::ordered_transfers_neither_pass_nor_are_passed,
        transfers::floods_both_ways_never_meet_an_empty_receive_queue,
        transfers::frames_may_arrive_before_their_link_is_started,
    }
}
