//! The driver of Rust programs, on the `wgpu` crate.

use super::driver::{Call, Driver, Handle, Limits};
use crate::error::{Error, Result};
use crate::wgsl::Adapter;
use parking_lot::Mutex;
use std::sync::Arc;
use wgpu::{BufferUsages as Usage, DeviceType, Features};

pub struct WgpuDriver {
    device: wgpu::Device,
    queue: wgpu::Queue,
    idle_staging: Mutex<Vec<wgpu::Buffer>>,
    /// Keeps one pass's parameters from being overwritten by another thread's.
    submitting: Mutex<()>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Runtime(format!("WEBGPU: {error}"))
}

fn object<T: 'static>(handle: &Handle) -> &T {
    handle.downcast_ref().expect("a handle reached another driver")
}

impl WgpuDriver {
    /// On a device that the application has made. Its optional features are used if it has them.
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> WgpuDriver {
        WgpuDriver { device, queue, idle_staging: Mutex::default(), submitting: Mutex::default() }
    }

    /// On a device of its own, from the adapter with this number. Hardware comes before software.
    pub fn open(index: u16) -> Result<WgpuDriver> {
        let mut found = pollster::block_on(wgpu::Instance::default().enumerate_adapters(wgpu::Backends::PRIMARY));
        // Windows lists a GPU under both Vulkan and DirectX, and Linux may list one under two drivers.
        let listed: Vec<_> = found.iter().map(wgpu::Adapter::get_info).collect();
        found.retain(|adapter| {
            let own = adapter.get_info();
            let same_model = listed.iter().filter(|other| (other.vendor, other.device) == (own.vendor, own.device));
            let chosen = same_model.min_by_key(|other| other.backend != wgpu::Backend::Vulkan);
            chosen.is_some_and(|chosen| (chosen.backend, &chosen.driver) == (own.backend, &own.driver))
        });
        let best_first =
            [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
        found.sort_by_key(|adapter| {
            best_first.iter().position(|&kind| kind == adapter.get_info().device_type).unwrap_or(4)
        });
        let adapter = found.get(usize::from(index)).ok_or_else(|| {
            failed(format!(
                "there is no adapter {index} among {}; install a Vulkan, Metal or DirectX 12 driver",
                found.len()
            ))
        })?;
        let wanted = wgpu::DeviceDescriptor {
            required_features: adapter.features()
                & (Features::SHADER_INT64 | Features::SHADER_F64 | Features::SHADER_F16 | Features::SUBGROUP),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted)).map_err(failed)?;
        Ok(WgpuDriver::new(device, queue))
    }

    /// wgpu panics on an error that no scope catches.
    fn checked<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Internal, OutOfMemory, Validation].map(|filter| self.device.push_error_scope(filter));
        let value = work();
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        errors.last().map_or(Ok(value), |error| Err(failed(error)))
    }

    fn buffer(&self, bytes: usize, usage: Usage) -> Result<wgpu::Buffer> {
        let wanted = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        self.checked(|| self.device.create_buffer(&wanted))
            .map_err(|_| Error::OutOfMemory { bytes: bytes as u128, device: "WEBGPU".into() })
    }
}

impl Driver for WgpuDriver {
    fn limits(&self) -> Limits {
        let (limits, features, kind) =
            (self.device.limits(), self.device.features(), self.device.adapter_info().device_type);
        let adapter = Adapter {
            has_int64: features.contains(Features::SHADER_INT64),
            has_float64: features.contains(Features::SHADER_INT64 | Features::SHADER_F64),
            has_float16: features.contains(Features::SHADER_F16),
            binding_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size) as usize,
            has_subgroups: features.contains(Features::SUBGROUP),
            workgroup_bytes: limits.max_compute_workgroup_storage_size.into(),
            is_software: kind == DeviceType::Cpu,
            busy_invocations: Adapter::busy_invocations(kind == DeviceType::DiscreteGpu, kind == DeviceType::Cpu),
            are_buffers_aligned: true,
        };
        Limits {
            bindings: limits.max_storage_buffers_per_shader_stage as usize,
            is_discrete: kind == DeviceType::DiscreteGpu,
            adapter,
        }
    }

    fn create_buffer(&self, bytes: usize, is_uniform: bool) -> Result<Handle> {
        let usage = Usage::COPY_DST | if is_uniform { Usage::UNIFORM } else { Usage::STORAGE | Usage::COPY_SRC };
        Ok(Arc::new(self.buffer(bytes, usage)?))
    }

    fn destroy_buffer(&self, buffer: &Handle) {
        object::<wgpu::Buffer>(buffer).destroy();
    }

    fn write(&self, buffer: &Handle, offset: usize, data: &[u8]) -> Result<()> {
        self.checked(|| self.queue.write_buffer(object(buffer), offset as u64, data))
    }

    fn read(&self, buffer: &Handle, offset: usize, into: &mut [u8]) -> Result<()> {
        let padded = into.len().next_multiple_of(4) as u64;
        let idle = self.idle_staging.lock().pop().filter(|staging| staging.size() >= padded);
        let staging = idle
            .map_or_else(|| self.buffer(padded.next_power_of_two() as usize, Usage::MAP_READ | Usage::COPY_DST), Ok)?;
        let (sender, receiver) = std::sync::mpsc::channel();
        self.checked(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(object(buffer), offset as u64, &staging, 0, padded);
            self.queue.submit([encoder.finish()]);
            staging.map_async(wgpu::MapMode::Read, ..padded, move |outcome| _ = sender.send(outcome));
        })?;
        self.wait()?;
        receiver.recv().map_err(failed)?.map_err(failed)?;
        into.copy_from_slice(&staging.get_mapped_range(..padded).map_err(failed)?[..into.len()]);
        staging.unmap();
        self.idle_staging.lock().push(staging);
        Ok(())
    }

    fn create_pipeline(&self, source: &str, writable: &[bool]) -> Result<Handle> {
        let storage = writable.iter().map(|&is_written| wgpu::BufferBindingType::Storage { read_only: !is_written });
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            [wgpu::BufferBindingType::Uniform].into_iter().chain(storage).zip(0..).map(entry).collect();
        // This wgpu wants float64 asked for by name, and the one beneath wgpu-py refuses that.
        let source = if source.contains("= f64;") { &format!("enable wgpu_f64;\n{source}") } else { source };
        let wanted = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
        let mut made = None;
        let outcome = self.checked(|| made = Some(self.device.create_shader_module(wanted)));
        let module = made.expect("the work has been done");
        // The scope's error leaves out what the compiler said.
        let messages =
            || pollster::block_on(module.get_compilation_info()).messages.into_iter().map(|each| each.message);
        outcome.map_err(|error| Error::Runtime(format!("{error}{}", messages().collect::<String>())))?;
        self.checked(|| -> Handle {
            let device = &self.device;
            let group =
                device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
            let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&group)], ..Default::default() };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&device.create_pipeline_layout(&layout)),
                module: &module,
                entry_point: Some("main"),
                // Outside Vulkan, one invocation would clear all of it. No shader reads what it has not written.
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            Arc::new(pipeline)
        })
    }

    fn create_bind_group(&self, pipeline: &Handle, bindings: &[(&Handle, usize, usize)]) -> Result<Handle> {
        let bound = bindings.iter().map(|&(buffer, offset, size)| wgpu::BufferBinding {
            buffer: object(buffer),
            offset: offset as u64,
            size: wgpu::BufferSize::new(size as u64),
        });
        let entry = |(range, binding)| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) };
        let entries: Vec<_> = bound.zip(0..).map(entry).collect();
        self.checked(|| -> Handle {
            let layout = &object::<wgpu::ComputePipeline>(pipeline).get_bind_group_layout(0);
            Arc::new(self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            }))
        })
    }

    fn submit(&self, params: (&Handle, &[u8]), passes: &[Vec<Call>], _: bool) -> Result<()> {
        let encode = |calls: &Vec<Call>| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for call in calls {
                pass.set_pipeline(object(call.pipeline));
                pass.set_bind_group(0, object::<wgpu::BindGroup>(&call.bind_group), &[]);
                pass.dispatch_workgroups(call.groups[0], call.groups[1], call.groups[2]);
            }
            drop(pass);
            encoder.finish()
        };
        let encoded: Vec<_> = self.checked(|| passes.iter().map(encode).collect())?;
        let _submitting = self.submitting.lock();
        self.write(params.0, 0, params.1)?;
        self.checked(|| encoded.into_iter().for_each(|commands| _ = self.queue.submit([commands])))
    }

    fn wait(&self) -> Result<()> {
        // Writes start with the next submit.
        self.checked(|| self.queue.submit([]))?;
        self.device.poll(wgpu::PollType::wait_indefinitely()).map(drop).map_err(failed)
    }
}
