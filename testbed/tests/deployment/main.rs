//! Deploys Spillway as an operator would, on machines that are namespaces with no route out.

mod emitted;
mod fabric;
mod machine;
mod manual;
#[path = "../wire/switch_socket.rs"]
mod switch_socket;
