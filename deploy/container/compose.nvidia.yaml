# Laid over compose.yaml, it gives gpu01 this host's real cores and GPUs through the NVIDIA container runtime.
services:
  gpu01:
    command: agent --config agent.toml
    runtime: ${BERTH_GPU_RUNTIME:-nvidia}
    # NVML names processes by the host's ids.
    pid: host
    environment:
      NVIDIA_VISIBLE_DEVICES: all
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
