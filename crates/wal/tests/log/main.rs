//! The log on a simulated disk, with real threads.

mod commit;
mod crash;
mod damage;
mod rig;
