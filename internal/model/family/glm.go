package family

import "github.com/aloft/aloft/internal/model/block"

const glmMoEDefaults = `"rms_norm_eps": 1e-5, "n_shared_experts": 1, "norm_topk_prob": true, "num_nextn_predict_layers": 1`

// GLM-4.5 and its successors are Llama with partial RoPE and DeepSeek-V3's MoE.
var glm4MoEFamily = Family{
	Architectures: "Glm4MoeForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{` + glmMoEDefaults + `, "max_position_embeddings": 131072, "hidden_act": "silu", "rope_theta": 1e4,
		"partial_rotary_factor": 0.5, "num_key_value_heads": 8, "moe_intermediate_size": 1408, "num_experts_per_tok": 8,
		"routed_scaling_factor": 1, "first_k_dense_replace": 1}`,
	Read: func(c *block.Config) Model {
		m, rope := newLlama(c, block.RMSNorm(c)), block.ReadRope(c)
		rope.Partial = true
		m.attention.SetRope(c, rope)
		m.attention.QKVBias = block.Get[bool](c, "attention_bias")
		if block.Get[bool](c, "use_qk_norm") {
			m.attention.QKNorm = &m.norm
		}
		moe := readDeepSeekMoE(c, 128)
		moe.readV3(c)
		m.mlp = moe
		return m
	},
}

// GLM-4.7-Flash is DeepSeek-V3 with a list of its dense layers.
var glm4MoELiteFamily = Family{
	Architectures: "Glm4MoeLiteForCausalLM",
	Roots:         llamaRoots,
	Defaults: `{` + latentDefaults + `, ` + glmMoEDefaults + `, "max_position_embeddings": 202752, "q_lora_rank": 768,
		"qk_nope_head_dim": 192, "v_head_dim": 256, "moe_intermediate_size": 1536, "num_experts_per_tok": 4,
		"routed_scaling_factor": 1.8}`,
	Read: func(c *block.Config) Model {
		m := readDeepSeek(c, 64)
		m.mlp.readV3(c)
		types := c.LayerTypes("mlp_layer_types", func(layer int) string { return []string{"dense", "sparse"}[min(layer, 1)] }, "dense", "sparse")
		m.mlp.sparse = func(layer int) bool { return types[layer] == "sparse" }
		return m
	},
}
