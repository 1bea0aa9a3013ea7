// Merges the failure codes of a problem's steps. `ir/report.rs` has the twins of these, and says what their results
// are.
#pragma once
#include "common.cuh"

// `site()` gives the number of the call, and is needed only for a failure.
template <class Site>
INLINE unsigned merge_statuses(unsigned earlier, unsigned later, Site site, bool is_lenient) {
    if (earlier || !later) return earlier;
    if (is_lenient && later % (1 << CAUSE_BITS) == Cause::Singular) return 0;
    return !site() || later >> SITE_SHIFT ? later : 1u << 31 | site() << SITE_SHIFT | later;
}

template <class Site>
INLINE unsigned long long merge_in_order(unsigned long long earlier, unsigned long long later, Site site, bool is_lenient, unsigned& failures) {
    if (!later) return earlier;
    if (later >> 32) return earlier ? min(earlier, later) : later;
    if (earlier) return earlier;
    const unsigned code = merge_statuses(0, unsigned(later), site, is_lenient);
    return code ? (unsigned long long)++failures << 32 | code : 0;
}
