//! What an author tests a plugin with: the SDK's unit tests, the gradient checker, `opdock check` and `opdock new`.

mod gradients;
mod unit_tests;
