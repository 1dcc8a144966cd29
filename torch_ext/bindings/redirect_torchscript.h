#pragma once

namespace torch_mydev {

// Makes TorchScript's interpreter see mydev as "cuda". A graph itself still says "cuda", so it can be saved for a GPU.
void RedirectTorchScript();

}  // namespace torch_mydev
