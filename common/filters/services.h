/* The filters of the server's own processes. */
#pragma once

#include "common/base/filter.h"

void build_supervisor(struct filter *filter);
void build_core(struct filter *filter);
void build_store(struct filter *filter);
void build_copier(struct filter *filter);
void build_proxy(struct filter *filter);
