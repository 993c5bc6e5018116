package trtllm

import "github.com/x448/float16"

// loraTask is a row's lora_* inputs. The first request of a task has all three, and later ones the id.
type loraTask struct {
	id      *uint64
	weights []float16.Float16
	config  []int32
}

func (r *row) readAdapter() error {
	task, adapters := &r.lora, &r.batch.engine.Adapters
	sent := len(task.weights) > 0 || len(task.config) > 0
	if task.id == nil {
		if sent {
			return invalid("lora_task_id", "is required with lora_weights and lora_config")
		}
		return nil
	}
	target, err := adapters.Target()
	if err != nil {
		return invalid("lora_task_id", "cannot be used: %v", err)
	}
	if !sent {
		if r.UnnamedAdapter = adapters.FindTask(*task.id); r.UnnamedAdapter == nil {
			// Clients of NVIDIA's backend look for these words, and then send the weights.
			return invalid("lora_task_id", "names LoRA task %d not found in cache. Please send LoRA weights with request", *task.id)
		}
		return nil
	}
	if r.UnnamedAdapter, err = target.Unpack(task.config, task.weights); err != nil {
		return invalid("lora_config", "cannot be used: %v", err)
	}
	if err := adapters.AddTask(*task.id, r.UnnamedAdapter); err != nil {
		return invalid("lora_weights", "cannot be kept: %v", err)
	}
	return nil
}
