//! Turns the WGSL on standard input into SPIR-V on standard output, with the checks that wgpu adds. With `--pipeline`,
//! hands it to the first Vulkan device's compiler instead. `shader_compiler.py` runs this.

use ash::vk;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use std::error::Error;
use std::io::Write;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn to_spirv(module: &naga::Module) -> Result<Vec<u32>> {
    let info = naga::valid::Validator::new(Default::default(), naga::valid::Capabilities::all()).validate(module)?;
    let options = spv::Options {
        lang_version: (1, 3),
        // Buffers are left to the hardware's own checks, where it has those.
        bounds_check_policies: BoundsCheckPolicies { index: BoundsCheckPolicy::Restrict, ..Default::default() },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::Native,
        force_loop_bounding: true,
        ..Default::default()
    };
    Ok(spv::write_vec(module, &info, &options, None)?)
}

fn create_pipeline(module: &naga::Module) -> Result<()> {
    let binding = |variable: &naga::GlobalVariable| {
        let is_uniform = variable.space == naga::AddressSpace::Uniform;
        let kind = if is_uniform { vk::DescriptorType::UNIFORM_BUFFER } else { vk::DescriptorType::STORAGE_BUFFER };
        let binding = vk::DescriptorSetLayoutBinding::default().binding(variable.binding?.binding);
        Some(binding.descriptor_type(kind).descriptor_count(1).stage_flags(vk::ShaderStageFlags::COMPUTE))
    };
    let bindings: Vec<_> = module.global_variables.iter().filter_map(|(_, variable)| binding(variable)).collect();
    let (code, application) = (to_spirv(module)?, vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3));
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let features = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
    // SAFETY: each call gets objects that the calls before it have made, and none is destroyed.
    unsafe {
        let vulkan = ash::Entry::load()?;
        let instance =
            vulkan.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
        let card = *instance.enumerate_physical_devices()?.first().ok_or("Vulkan has no device")?;
        let wanted = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_features(&features);
        let device = instance.create_device(card, &wanted, None)?;
        let sets = [device
            .create_descriptor_set_layout(&vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings), None)?];
        let layout =
            device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
        let shader = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)?;
        let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
        let pipeline =
            vk::ComputePipelineCreateInfo::default().stage(stage.module(shader).name(c"main")).layout(layout);
        device.create_compute_pipelines(vk::PipelineCache::null(), &[pipeline], None).map_err(|failure| failure.1)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let source = std::io::read_to_string(std::io::stdin())?;
    let source = if source.contains("= f64;") { format!("enable wgpu_f64;\n{source}") } else { source };
    let module = naga::front::wgsl::parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
    if std::env::args().any(|argument| argument == "--pipeline") {
        return create_pipeline(&module);
    }
    Ok(std::io::stdout().write_all(bytemuck::cast_slice(&to_spirv(&module)?))?)
}
