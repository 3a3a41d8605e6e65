//! Other systems have no leases, so their files are read.

use super::HostMemory;

pub enum MappedFile {}

impl MappedFile {
    pub fn new(_descriptor: i32) -> Option<MappedFile> {
        None
    }

    pub fn part(&self, _offset: u64, _bytes: usize) -> Option<HostMemory> {
        match *self {}
    }
}
