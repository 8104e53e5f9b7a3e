//! The suite for a read-only filesystem. Nothing says what its tree should hold, so its calls have to agree with one
//! another.

mod contents;
mod names;
mod survey;

use std::cell::OnceCell;

use self::survey::Survey;
use super::trial::{Trial, Verdict};
use crate::Outcome;

type Case = fn(&mut Trial, &Survey) -> Verdict;

/// The case that fails if the survey does.
const FIRST_CASE: &str = "the_root_has_a_file";
const CASES: [(&str, Case); 11] = [
    (FIRST_CASE, |_, _| Ok(())),
    ("listings_have_each_name_once", names::listings_have_each_name_once),
    ("stat_agrees_with_listings", names::stat_agrees_with_listings),
    ("walk_agrees_with_listings", names::walk_agrees_with_listings),
    ("glob_agrees_with_listings", names::glob_agrees_with_listings),
    ("missing_names_are_not_found", names::missing_names_are_not_found),
    ("files_and_directories_are_told_apart", names::files_and_directories_are_told_apart),
    ("whole_reads_agree_with_stat", contents::whole_reads_agree_with_stat),
    ("ranged_reads_agree_with_whole_ones", contents::ranged_reads_agree_with_whole_ones),
    ("reads_stop_at_the_end", contents::reads_stop_at_the_end),
    ("concurrent_reads_agree_with_whole_ones", contents::concurrent_reads_agree_with_whole_ones),
];

/// Offers each case to `visit`, which may run it.
pub(super) fn run_each<'a>(trial: &dyn Fn() -> Trial<'a>, visit: &mut dyn FnMut(String, &dyn Fn() -> Outcome)) {
    let survey = OnceCell::new();
    for (name, case) in CASES {
        visit(name.into(), &|| {
            let is_new = survey.get().is_none();
            match survey.get_or_init(|| Survey::take(&mut trial())) {
                Ok(survey) => case(&mut trial(), survey).err().unwrap_or(Outcome::Passed),
                Err(failure) if is_new => failure.clone(),
                Err(_) => Outcome::NotExercised("no file was found below the root".into()),
            }
        });
    }
}
