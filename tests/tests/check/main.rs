//! What an author tests a plugin with: the SDK's unit tests, the gradient checker, `opdock check` and `opdock new`.

mod command;
mod faults;
mod gradients;
mod inputs;
mod own_plugins;
mod scaffolds;
mod unit_tests;
