// Trains a small net on mydev with LibTorch alone.
#include <torch/torch.h>
#include <torch_mydev/mydev.h>

#include <iostream>

int main() {
  torch_mydev::Init();
  const torch::Device device("mydev:0");

  torch::manual_seed(0);
  torch::nn::Sequential net(torch::nn::Linear(4, 16), torch::nn::Tanh(), torch::nn::Linear(16, 1));
  net->to(device);
  const torch::Tensor inputs = torch::randn({64, 4}).to(device);
  const torch::Tensor targets = inputs.sum(1, /*keepdim=*/true).sin();

  torch::optim::Adam optimizer(net->parameters(), /*lr=*/0.03);
  for (int step = 0; step <= 100; ++step) {
    optimizer.zero_grad();
    const torch::Tensor loss = torch::mse_loss(net->forward(inputs), targets);
    loss.backward();
    optimizer.step();
    if (step % 25 == 0) std::cout << "step " << step << " on " << loss.device() << ": " << loss.item<float>() << "\n";
  }
}
