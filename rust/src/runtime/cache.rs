//! Keeps what has been made of the functions that were used last.

use super::settings::Settings;
use crate::error::Result;
use crate::function::Function;
use crate::storage::Device;
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::sync::Arc;

const MAX_FUNCTIONS: usize = 1024;
/// Functions differ in size by a factor of thousands, so their entries are bounded too.
const MAX_ENTRIES: usize = 1 << 18;

struct Contents<T> {
    /// By the function, the device, and whether it was optimised.
    made: LruCache<(Arc<Function>, Device, bool), Arc<T>, FxBuildHasher>,
    entries: usize,
}

pub(super) struct Cache<T>(Mutex<Contents<T>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Cache(Mutex::new(Contents { made: LruCache::unbounded_with_hasher(FxBuildHasher), entries: 0 }))
    }
}

impl<T> Cache<T> {
    pub fn get(&self, function: &Arc<Function>, settings: Settings) -> Option<Arc<T>> {
        self.0.lock().made.get(&(function.clone(), settings.device, settings.optimises)).cloned()
    }

    pub fn get_or_make(
        &self,
        function: &Arc<Function>,
        settings: Settings,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(found) = self.get(function, settings) {
            return Ok(found);
        }
        // Making and freeing may call a driver, so neither happens under the lock.
        let (made, mut evicted) = (Arc::new(make()?), Vec::new());
        let mut cache = self.0.lock();
        match cache.made.put((function.clone(), settings.device, settings.optimises), made.clone()) {
            Some(duplicate) => evicted.push(duplicate),
            None => cache.entries += function.size(),
        }
        while (cache.made.len() > MAX_FUNCTIONS || (cache.entries > MAX_ENTRIES && cache.made.len() > 1))
            && let Some((key, oldest)) = cache.made.pop_lru()
        {
            cache.entries -= key.0.size();
            evicted.push(oldest);
        }
        drop(cache);
        Ok(made)
    }
}
