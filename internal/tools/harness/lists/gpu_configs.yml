# Application clocks in MHz, by NVML's name for a GPU. For another GPU, take its defaults from nvidia-smi -q -d CLOCK.
GPUs:
  H100 80GB HBM3: {sm_clk: 1980, mem_clk: 2619}
  H200: {sm_clk: 1980, mem_clk: 3201}
