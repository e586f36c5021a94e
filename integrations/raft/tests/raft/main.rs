//! All tests, in one program so that openraft is compiled for them once.

mod api;
mod command;
mod faults;
mod log_store;
mod members;
mod security;
mod state_machine;
mod support;
