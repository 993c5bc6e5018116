// Turns logits into scores, one block for each position. The twin of package sample.
#include "logits.cuh"

// A slot's op.Sampling. Its lists follow it in memory, in the order of their counts.
struct Settings {
  u64 key;
  int prompt_len;
  float repetition_penalty, presence_penalty, frequency_penalty;
  int min_tokens, no_repeat_ngram;
  float temperature;
  int top_k;
  float top_p;
  struct {
    float factor, floor;
    int reset_token;
  } decay;
  float min_p;
  int adjusts, report_log_prob, report_top, report_beam;
  int bias_count, end_token_count, bad_word_count;
};

struct Candidate {
  int token;
  float value;
};

struct Score {
  Candidate chosen;
  int top_count, unused;
  Candidate top[1];  // and so on
};

struct Scored {
  Score* score;     // in host memory; null for padding
  const u32* mask;  // in host memory too
  int slot, position, mask_words;
  short choose, store;
};

struct Params {
  const Scored* scored;
  const u8* settings;  // [slot][settings_stride]
  int* history;        // [slot][history_stride]
  float *logits, *adjusted;
  int settings_stride, history_stride, logit_stride, vocab;
};

constexpr float LARGEST = 3.402823466e38f;

struct Sequence {
  const Settings& s;
  const int* tokens;
  int length;
  int mask_words;  // 0 without a mask
  const u32* mask;

  DEVICE int output_length() const { return max(length - s.prompt_len, 0); }

  // Counts the tokens in shared memory, one slice of the vocabulary at a time.
  DEVICE void penalize(const Logits& logits) const {
    constexpr int SLICE = COUNTERS;
    u32* const uses = counters;  // twice the uses in the output, plus one if in the prompt
    for (int i = threadIdx.x; i < SLICE; i += THREADS) uses[i] = 0;
    for (int first = 0; first < logits.vocab; first += SLICE) {
      __syncthreads();
      for (int i = threadIdx.x; i < length; i += THREADS) {
        const u32 place = tokens[i] - first;
        if (place < SLICE) i < s.prompt_len ? atomicOr(&uses[place], 1) : atomicAdd(&uses[place], 2);
      }
      __syncthreads();
      for (int i = threadIdx.x; i < SLICE; i += THREADS) {
        if (uses[i] == 0) continue;
        float logit = logits.values[first + i];
        if (s.repetition_penalty)
          logit = logit > 0 ? fminf(logit / s.repetition_penalty, LARGEST) : logit * s.repetition_penalty;
        if (uses[i] > 1)
          logit = fminf(logit - (s.presence_penalty + __fmul_rn(uses[i] / 2, s.frequency_penalty)), LARGEST);
        logits.values[first + i] = logit;
        uses[i] = 0;
      }
    }
  }

  // Bans the last token of a word if the sequence ends with the rest of it.
  DEVICE void ban_last(const Logits& logits, const int* word, int count) const {
    if (count - 1 > length) return;
    for (int i = 0; i < count - 1; i++)
      if (word[i] != tokens[length - count + 1 + i]) return;
    logits.values[word[count - 1]] = BANNED;
  }

  // A warp reads 32 words across the bus at once, and then gives each word's tokens to its lanes.
  DEVICE void ban_outside_mask(const Logits& logits) const {
    const int lane = lane_index();
    for (int first = warp_index() * 32; first * 32 < logits.vocab; first += THREADS) {
      const u32 own = first + lane < mask_words ? mask[first + lane] : 0;
      for (int i = 0; i < 32; i++) {
        const u32 word = __shfl_sync(ALL_LANES, own, i);
        const int token = (first + i) * 32 + lane;
        if (token < logits.vocab && (word >> lane & 1) == 0) logits.values[token] = BANNED;
      }
    }
  }

  // Writes from - shift to `to`, with the biases, penalties and bans applied.
  __noinline__ void adjust(const Logits& to, const Logits& from, float shift) const {
    const Candidate* biases = reinterpret_cast<const Candidate*>(&s + 1);
    const int* end_tokens = reinterpret_cast<const int*>(biases + s.bias_count);
    const int* word_starts = end_tokens + s.end_token_count;  // one more than there are words
    const int* word_tokens = word_starts + s.bad_word_count + 1;

    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < ceil_div(from.vocab, 4); i += THREADS) {
      const float4 v = __ldcg(reinterpret_cast<const float4*>(from.values) + i);
      reinterpret_cast<float4*>(to.values)[i] = {v.x - shift, v.y - shift, v.z - shift, v.w - shift};
    }
    __syncthreads();
    for (int i = threadIdx.x; i < s.bias_count; i += THREADS)
      to.values[biases[i].token] = fminf(to.values[biases[i].token] + biases[i].value, LARGEST);
    if (s.repetition_penalty || s.presence_penalty || s.frequency_penalty) penalize(to);
    __syncthreads();
    if (mask_words > 0) ban_outside_mask(to);
    for (int i = threadIdx.x; i < s.end_token_count && output_length() < s.min_tokens; i += THREADS)
      to.values[end_tokens[i]] = BANNED;
    for (int i = threadIdx.x; i < s.bad_word_count; i += THREADS)
      ban_last(to, word_tokens + word_starts[i], word_starts[i + 1] - word_starts[i]);
    for (int i = threadIdx.x; s.no_repeat_ngram && i <= length - s.no_repeat_ngram; i += THREADS)
      ban_last(to, tokens + i, s.no_repeat_ngram);
    __syncthreads();
  }

  DEVICE float top_p() const {
    if (!s.top_p || !s.decay.factor) return s.top_p ? s.top_p : 1;
    int start = length - output_length();
    for (int i = start + threadIdx.x; i < length; i += THREADS)
      if (tokens[i] == s.decay.reset_token) start = i + 1;
    return fmaxf(s.top_p * powf(s.decay.factor, length - block_reduce<THREADS>(start, Max{})), s.decay.floor);
  }

  // Weights are summed as integers, which gives the same result in any order.
  DEVICE int draw(const Logits& logits, float highest) const {
    const float coldness = fminf(LOG2_E / s.temperature, LARGEST), min_p = s.min_p, share = top_p();
    float lowest = -LARGEST;
    auto weight = [&](float logit) { return logit >= lowest ? fast_exp2((logit - highest) * coldness) : 0; };
    if (s.top_k > 0 && s.top_k < logits.vocab)
      lowest = logits.cutoff([](float logit) { return u32(logit > BANNED); }, [&](u64) { return u64(s.top_k); });
    if (share < 1) {
      const float unit = 0x1p31f / logits.sum(weight);
      lowest = logits.cutoff([&](float logit) { return __float2uint_rn(weight(logit) * unit); },
                             [&](u64 whole) { return u64(ceil(double(share) * whole)); });
    }
    const double uniform = (split_mix(s.key, length) >> 40) * 0x1p-24;
    auto kept = [&](int token) {
      const float own = weight(logits.values[token]);
      return own >= min_p ? u64(own * 0x1p40f) : 0;
    };
    return locate<16>(logits.vocab, kept, [&](u64 whole) { return u64(uniform * whole); }).index;
  }

  DEVICE int choose(const Logits& logits, const Logits& adjusted, Rank best) const {
    const bool adjusts = s.adjusts || mask_words > 0;
    if (adjusts) {
      adjust(adjusted, logits, 0);
      best = adjusted.best();
    }
    if (!best.can_be_chosen()) return NO_TOKEN;
    return s.temperature ? draw({adjusts ? adjusted.values : logits.values, logits.vocab}, best.logit()) : best.token();
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) sample(const __grid_constant__ Params p) {
  const Scored scored = p.scored[blockIdx.x];
  if (!scored.score) {
    if (blockIdx.x == 0) wait_for_earlier_kernels();  // a masked step is all padding, and must not end early
    return;
  }
  const Settings& s = *reinterpret_cast<const Settings*>(p.settings + u64(scored.slot) * p.settings_stride);
  int* history = p.history + u64(scored.slot) * p.history_stride;
  const Sequence sequence{s, history, scored.position + 1, scored.mask_words, scored.mask};
  const u64 start = u64(blockIdx.x) * p.logit_stride;
  const Logits logits{p.logits + start, p.vocab}, adjusted{p.adjusted + start, p.vocab};
  const bool reports = s.report_log_prob || s.report_top;
  wait_for_earlier_kernels();

  const Rank best = logits.best();
  const int token = !best.can_be_chosen() ? NO_TOKEN
                    : scored.choose       ? sequence.choose(logits, adjusted, best)
                                          : history[sequence.length];
  float log_prob = 0;
  int top_count = 0;
  if (reports && token != NO_TOKEN) {
    const float highest = best.logit();
    const float log_total =
        highest + logf(logits.sum([&](float logit) { return fast_exp2((logit - highest) * LOG2_E); }));
    if (s.report_log_prob) log_prob = logits.values[token] - log_total;
    const bool for_beam = scored.choose && s.report_beam;
    if (for_beam) sequence.adjust(adjusted, logits, log_total);
    if (s.report_top)
      top_count =
          Logits{for_beam ? adjusted.values : logits.values, p.vocab}.top(s.report_top, [&](int place, Rank rank) {
            if (threadIdx.x == 0) scored.score->top[place] = {rank.token(), rank.logit() - (for_beam ? 0 : log_total)};
          });
  }
  if (threadIdx.x > 0) return;
  if (scored.store) history[sequence.length] = max(token, 0);
  scored.score->chosen = {token, log_prob};
  scored.score->top_count = top_count;
}
