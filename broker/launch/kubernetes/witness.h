/* Finds a listener of ours whose silence towards a pod would show that the pod is cut off. */
#pragma once

#include "broker/launch/launcher.h"

#define CANARY_ADDRESS_MAX 46

int witness_find(const struct cluster *cluster, char address[static CANARY_ADDRESS_MAX],
		 struct error *err);
