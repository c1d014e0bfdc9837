// What a dry run hears of a call beside its launches: see dry_run/. In a library, `KL_WITNESS(…)` is no code at all.
#pragma once

#ifndef KERNLOOM_DRY_RUN
#define KL_WITNESS(event)
#else
#define KL_WITNESS(event) witness::event

namespace kernloom {
struct Patches;
}

namespace kernloom::host {

struct Array;
struct Product;
struct Tiling;
struct Estimate;

namespace witness {

// These belong to the offer, or else the launch, that follows them.
void tested_for_vectors(const Array& array, int count, bool aligned);
void estimated(const Product& product, const Tiling& tiling, const Estimate& estimate);
void splits_sum(long long parts);
void patched(const Patches& patches, int rank);

void offered(int number, bool fits, bool wanted, double cost);

// All that happens between these two is the work of the schedule that was picked.
void picked(int number);
void finished();

// The launches run `count` times, on so much of a size. Each time but the first is announced.
void portioned(const char* size, long long length, long long count);
void repeats();

void copies(const Array& to, const Array& from);
void maps_result(bool aligned);

}  // namespace witness
}  // namespace kernloom::host
#endif
