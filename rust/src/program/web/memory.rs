//! Numbers a browser's buffers ahead of time. One is used again once nothing holds the value in it.

use crate::error::{Result, ensure};
use crate::gpu::{Limits, page_sizes};
use crate::storage::Pool;
use std::cell::RefCell;
use std::rc::Rc;

pub const PAGE: usize = Limits::DEFAULT.adapter.binding_bytes;
/// Planning takes time in proportion to an array's pages, and no browser has room for so many.
const MAX_BYTES: usize = 1 << 35;

#[derive(Default)]
struct Buffers {
    capacities: Vec<usize>,
    idle: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct Memory(Rc<RefCell<Buffers>>);

struct Lease {
    pages: Vec<usize>,
    bytes: usize,
    /// Where the pages go afterwards, unless they are another lease's.
    owner: Option<Memory>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(memory) = &self.owner {
            memory.0.borrow_mut().idle.append(&mut self.pages);
        }
    }
}

/// The buffers of an array, one for each page. They are idle again when its last clone goes.
#[derive(Clone)]
pub struct Array(Rc<Lease>);

impl Array {
    pub fn pages(&self) -> &[usize] {
        &self.0.pages
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub fn is_unique(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }

    /// The same buffers, which the borrower may overwrite. They stay this value's.
    pub fn lent(&self) -> Array {
        Array(Lease { pages: self.0.pages.clone(), bytes: self.0.bytes, owner: None }.into())
    }
}

impl Memory {
    pub fn take(&self, bytes: usize) -> Result<Array> {
        ensure!(
            bytes <= MAX_BYTES,
            Value,
            "a browser has no room for an array of {bytes} bytes; lower the Variables' bounds"
        );
        let Buffers { capacities, idle } = &mut *self.0.borrow_mut();
        let page = |size: usize| {
            let wanted = Pool::<()>::capacity_for(size).unwrap_or(PAGE).min(PAGE);
            let fitting = (0..idle.len()).filter(|&at| (wanted..=2 * wanted).contains(&capacities[idle[at]]));
            match fitting.min_by_key(|&at| capacities[idle[at]]) {
                Some(at) => idle.swap_remove(at),
                None => {
                    capacities.push(wanted);
                    capacities.len() - 1
                }
            }
        };
        Ok(Array(Lease { pages: page_sizes(bytes, PAGE).map(page).collect(), bytes, owner: Some(self.clone()) }.into()))
    }

    pub fn capacities(&self) -> Vec<usize> {
        self.0.borrow().capacities.clone()
    }
}
