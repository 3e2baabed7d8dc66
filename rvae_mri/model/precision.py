"""The precision in which networks run."""

import torch


def autocast(device: torch.device, precision: str = "auto") -> torch.autocast:
    """bf16 where the hardware has it; emulated bf16 is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    enabled = native and precision == "auto"
    return torch.autocast(device.type, torch.bfloat16 if enabled else None, enabled, cache_enabled=False)
